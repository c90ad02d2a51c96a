import time


def eventually(condition, seconds=60, what=None):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            code = getattr(condition, "__code__", None)
            place = code and f"{code.co_filename}:{code.co_firstlineno}"
            raise AssertionError(f"Gave up after {seconds} s waiting for {what or place}")
        time.sleep(0.02)
    return value
