"""run_cy.py FOLDER: spend nearly all the time in one C function of cy.pyx."""

import os
import sys

sys.path.insert(0, sys.argv[1])
work = __import__("cy").work
os.write(1, b"ready\n")
while True:
    work(10_000_000)
