"""From the model's assessment to an action and its reason. No I/O. Start at decision.py.

conditions.py  what a rule asks of a message, and the index that finds the conditions that are met
rules.py       which allow or block rule applies, and why others that match do not
overrides.py   what sets a verdict in the model's place, and in which order
strictness.py  how a user's own setting moves the thresholds
decision.py    the verdict and the action for one recipient, and why an action was withheld
verdict.py     the verdict, and the headers that show it
second_look.py whether unread mail is now clearly in the wrong place
"""
