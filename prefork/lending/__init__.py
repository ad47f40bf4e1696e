"""Lending: the master keeps a copy of each connection, so that its next request can go to any free worker.

    listener ──accept──▶ lane ──gives back, or has it taken──▶ parked in the master
                          ▲                                           │ bytes arrive
                          └────── first free lane pulls ◀── ready queue

Both sides     `table` says who may read a connection; `messages` is what they tell each other
A lane         `intake` takes work, `borrower` keeps the books, and `load` judges how much to keep
The master     `desk` runs `parking`, `ready_queue`, `accounts` and `reception`; `overload` says whom to refuse
"""
