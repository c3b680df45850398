"""Work for the pool's tests. Workers must be able to import it."""

import os
import time


def chatter(number, report):
    print("noise on standard output")
    report(number)
    return os.getpid()


def divide(by, report):
    return 1 / by


def hang(_, report):
    report(os.getpid())
    time.sleep(600)
