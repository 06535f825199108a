"""The fake's own functions, and a way to use CUDA without starting it in the tests' process."""

import ctypes
import multiprocessing
import pickle
import traceback

driver = ctypes.CDLL("libcuda.so.1")
driver.fake_compute.argtypes = [ctypes.c_double]


def in_fork(function):
    """What the function returns, in a process of its own."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def run():
        try:
            sender.send_bytes(pickle.dumps((function(), None)))
        except BaseException:
            sender.send((None, traceback.format_exc()))

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    sender.close()
    value, error = receiver.recv()
    process.join()
    assert error is None, error
    return value
