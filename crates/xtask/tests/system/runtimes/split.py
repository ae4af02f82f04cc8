# Arguments: the number of rounds, and the milliseconds of CPU time in a tenth of one.
import sys, time, zlib

DATA = bytes(range(256)) * 256
TENTH = int(sys.argv[2]) / 1000


def half():
    for i in range(5000):
        i * i


class Parts:
    # It has the same bytecode as `half`, and in 3.10 shares it.
    def three_tenths(self):
        for i in range(5000):
            i * i


def fifth():
    zlib.compress(DATA)


def repeat(work, end):
    while time.thread_time() < end:
        work()


def rounds(count):
    for _ in range(count):
        start = time.thread_time()
        repeat(half, start + 5 * TENTH)
        repeat(Parts().three_tenths, start + 8 * TENTH)
        repeat(fifth, start + 10 * TENTH)
        yield


print("ready", flush=True)
list(rounds(int(sys.argv[1])))
