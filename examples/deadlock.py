"""Two threads take two locks in opposite orders. docs/hung.md finds out why it never ends."""

import threading

stock, orders = threading.Lock(), threading.RLock()
both_hold_one = threading.Barrier(2)


def sell():
    with stock:
        both_hold_one.wait()
        with orders:
            print("sold")


def refund():
    with orders:
        both_hold_one.wait()
        with stock:
            print("refunded")


threads = [threading.Thread(target=job, name=job.__name__) for job in (sell, refund)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
