from gdbprof.cli.main import main

main()
