PYTHON ?= python3
BIN = .venv/bin
TRIAL = --config config/trial.yaml
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: run test lint docs golden fuzz accuracy ablate bench soak

run: .venv/installed
	$(BIN)/spamd train $(TRIAL) --ham corpora/sample-ham.mbox --spam corpora/sample-spam.mbox
	$(BIN)/python -m corpora.traffic config/trial.yaml
	@echo
	@echo "As the operator:"
	@$(BIN)/spamd console-password $(TRIAL) --generate
	@echo
	@echo "As a user, who sees only their own mail:"
	@$(BIN)/spamd console-password $(TRIAL) office@school.example --user --generate
	@echo
	@echo "Send it a message from another terminal, then look in state/Maildir/.Junk/new:"
	@echo "  $(PYTHON) -c \"import smtplib; smtplib.SMTP('127.0.0.1', 10025).sendmail('a@example.net', 'b@example.org', 'Subject: You won\\\\n\\\\nClaim your cash prize now, no risk.')\""
	@echo
	exec $(BIN)/spamd serve $(TRIAL)

# More processes than the two cores it is timed on, since many tests wait for servers and time-outs.
test: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses 4 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev
	$(BIN)/python -m docs.generate
	$(BIN)/python -m tests.support.signs_page

# After a change that is meant to move features or scores.
golden: .venv/installed-dev
	$(BIN)/python -m tests.golden

# EXAMPLES=1000000 for longer; ONLY=mbox for one target.
# The debugging allocator aborts at the input that writes past a block, not at a later one.
fuzz: .venv/installed-dev
	PYTHONMALLOC=debug $(BIN)/python -m pytest tests/protocols/test_framing.py tests/mail/test_costly_mail.py --numprocesses auto --hypothesis-profile fuzz -k "$(ONLY)"

# ONLY="lived enron1" for one section and one stream; ONLY=main for the chief sections.
accuracy: .venv/installed-dev
	$(BIN)/python -m benchmarks.accuracy $(ONLY)

# ONLY="site checked --off NAME" for one section, one case and one mechanism.
ablate: .venv/installed-dev
	$(BIN)/python -m benchmarks.ablate $(ONLY)

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks.speed $(ONLY)

soak: .venv/installed-dev
	$(BIN)/python -m benchmarks.soak

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) '.[dev]'
	touch $@
