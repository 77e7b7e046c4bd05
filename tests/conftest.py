import signal

from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and the test of interrupting a search would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)
