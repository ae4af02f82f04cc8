# Calls that last a microsecond. Each function has one caller, whose name ends in the same number.
import time

CHAIN = """
def leaf_N(x):
    return x + 1
def middle_N(x):
    return sorted((leaf_N(x), x), key=leaf_N)
def top_N():
    for x in range(5):
        middle_N(x)
"""
for number in range(10):
    exec(CHAIN.replace("_N", f"_{number}"))
tops = [globals()[f"top_{number}"] for number in range(10)]
end = time.thread_time() + 0.5
while time.thread_time() < end:
    for top in tops * 10:
        top()
