# Calls that last a microsecond or less. Each function has one caller, whose name ends in the same number.
import time

THROUGH_C = """
def leaf_N(x):
    return x + 1
def middle_N(x):
    return sorted((leaf_N(x), x), key=leaf_N)
def top_N():
    for x in range(5):
        middle_N(x)
"""
# The interpreter's stale pointers to the loop below are then found more often than these functions.
SHORT = """
def leaf_N(x):
    return x + 1
def middle_N(x):
    return leaf_N(x) + leaf_N(x)
def top_N():
    middle_N(1)
"""
for source, numbers in (SHORT, range(3)), (THROUGH_C, range(3, 13)):
    for number in numbers:
        exec(source.replace("_N", f"_{number}"))
    tops = [globals()[f"top_{number}"] for number in numbers] * 100
    end = time.thread_time() + 0.4
    while time.thread_time() < end:
        for top in tops:
            top()
