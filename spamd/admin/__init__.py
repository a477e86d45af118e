"""What a postmaster does, as functions that the command line and the console both call.

They print nothing. What cannot be done raises SpamdError, in words for the postmaster. Each module
serves one task, so start at the one that is named like the command or the page.

access.py         decides who may see and change what: the operator, a domain's admin, a user
changes.py        records every change with its inverse, refuses stale ones, and undoes them
journal.py        searches the journal, and finds a message's near copies
lessons.py        teaches a journal entry, lists and undoes lessons, picks mail to review
doubts.py         lists the labels that look wrong
train.py          teaches from files and mailboxes
held.py           lists, releases and discards held mail
digests.py        tells users of their held mail; digest_message.py writes that, digest_links.py has its links
recall.py         moves delivered mail into Junk, and back
sweep.py          the second look: judges unread mail again, and stops at unusually many moves
unread_mover.py   moves or releases a copy for it, once and only while it is unread
second_look.py    lists its moves, answers its questions, and puts mail back
self_service.py   what a user sees of their own mail, and does with it
strictness.py     previews and saves a user's own setting
rules.py          adds and removes allow and block rules
rule_preview.py   which of the journal's messages a rule would have matched
rule_warnings.py  says where a rule or a mark will not have its effect
suspensions.py    describes and resumes suspended logins
thresholds.py     previews other thresholds, and saves them
stats.py          counts verdicts and mistakes
status.py         reports what has been learned
erase.py          erases a user
logins.py         keeps the console's passwords and API tokens
mail_logins.py    checks a user's mail password with the IMAP server
init.py           makes a first configuration, and the lines for other programs
unit.py           adapts the systemd unit to a configuration, for init.py
doctor.py         checks an installation, and follows a test spam into Junk
"""
