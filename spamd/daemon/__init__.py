"""The processes of `spamd serve`. Start at supervisor.py, which forks the others.

context.py     the memory and the sockets that they share
worker.py      serves mail
learner.py     follows the ledger and the mailboxes, and is the only one to write the model
digests.py     the learner's thread that sends digests of held mail
second_look.py the learner's thread that judges unread mail again
web_server.py  serves /health, /metrics and the console
logs.py        the log's two formats
"""
