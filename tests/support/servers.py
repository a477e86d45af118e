"""Private instances of Debian's servers, on loopback, that can deliver nowhere else."""

import glob
import imaplib
import os
import pwd
import re
import shutil
import signal
import ssl
import subprocess
import tempfile
from pathlib import Path

from tests.support.mail import ROOT
from tests.support.skips import missing
from tests.support.waiting import accepts, eventually, free_port, program

PASSWORD = "secret"
INSIDE = "127.0.0.9"

_POSTFIX_SERVICES = """
pickup unix n - n 60 1 pickup
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
flush unix n - n 1000? 0 flush
proxymap unix - - n - - proxymap
smtp unix - - n - - smtp
lmtp unix - - n - - lmtp
showq unix n - n - - showq
error unix - - n - - error
retry unix - - n - - error
anvil unix - - n - 1 anvil
scache unix - - n - 1 scache
postlog unix-dgram n - n - 1 postlogd
"""


def certificate(folder, name="server"):
    """A self-signed certificate for 127.0.0.1, and its key."""
    cert, key = Path(folder) / f"{name}.crt", Path(folder) / f"{name}.key"
    options = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN={name}"
    subprocess.run(
        [
            program("openssl"),
            *options.split(),
            "-addext",
            "subjectAltName=IP:127.0.0.1",
            "-out",
            cert,
            "-keyout",
            key,
        ],
        check=True,
        capture_output=True,
    )
    return cert, key


def server_context(cert, key):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    return context


def snippet(name, replacements=()):
    """A file from config/, by its "# --- " sections, with our ports and paths put in."""
    text = (ROOT / "config" / name).read_text()
    for old, new in dict(replacements).items():
        text = text.replace(old, str(new))
    top, *rest = re.split(r"(?m)^# --- (.*)\n", text)
    return {"": top, **dict(zip(rest[::2], rest[1::2], strict=True))}


class _Instance:
    process = None

    def __init__(self):
        # Not under pytest's folder, which the servers' own users may not enter.
        self.path = Path(tempfile.mkdtemp(prefix=type(self).__name__.lower()))
        self.path.chmod(0o755)
        self.port = free_port()

    @property
    def log(self):
        return (self.path / "log").read_text(errors="replace") if (self.path / "log").exists() else ""

    def wait(self, condition, seconds=30):
        return eventually(condition, seconds, lambda: self.log[-3000:])

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.terminate()
            self.process.wait(30)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.path, ignore_errors=True)


class Postfix(_Instance):
    """Takes mail for example.org and gives it to `transport`. All other mail fails.

    A client on 127.0.0.1 is a stranger. One that connects from INSIDE is in mynetworks.
    """

    def __init__(self, name, ports, transport, services="", postconf=(), **extra_settings):
        self._program = program("postfix", as_root=True)
        super().__init__()
        self.return_port = free_port()
        replacements = {":10026": f":{self.return_port}", "\nsmtp inet": f"\n127.0.0.1:{self.port} inet"}
        ours = snippet(name, replacements | {f":{old}": f":{new}" for old, new in ports.items()})
        front = (
            ""
            if f":{self.port} inet" in ours.get("master.cf", "")
            else f"127.0.0.1:{self.port} inet n - n - - smtpd\n"
        )
        for folder in ("etc", "queue"):
            (self.path / folder).mkdir()
        (self.path / "etc/master.cf").write_text(
            front + _POSTFIX_SERVICES + ours.get("master.cf", "") + services
        )
        settings = {
            "compatibility_level": "3.6",
            "queue_directory": self.path / "queue",
            "data_directory": self.path / "data",
            "maillog_file": self.path / "log",
            "maillog_file_prefixes": self.path,
            "myhostname": "mx.example.org",
            "inet_interfaces": "127.0.0.1",
            "inet_protocols": "ipv4",
            "mynetworks": f"{INSIDE}/32 [::1]/128",
            "mydestination": "",
            "alias_maps": "",
            "notify_classes": "",
            "default_transport": "error:nothing leaves this test",
            "relay_transport": "error:nothing leaves this test",
            "virtual_mailbox_domains": "example.org",
            "smtpd_peername_lookup": "no",
            "smtp_dns_support_level": "disabled",
            "lmtp_dns_support_level": "disabled",
            "queue_run_delay": "1s",
            "minimal_backoff_time": "1s",
            "maximal_backoff_time": "2s",
            "in_flow_delay": "0",
        } | ({"virtual_transport": transport} if transport else {})
        settings |= extra_settings
        lines = ours.get("main.cf", "")
        if "smtpd_milters = " in lines and "smtpd_milters" in settings:  # spamd comes after other milters
            lines = lines.replace("smtpd_milters = ", f"smtpd_milters = {settings.pop('smtpd_milters')} ")
        main = "".join(f"{key} = {value}\n" for key, value in settings.items())
        (self.path / "etc/main.cf").write_text(main + lines)
        for arguments in postconf:
            subprocess.run([program("postconf"), "-c", self.path / "etc", *arguments], check=True)
        for file in (self.path / "etc").iterdir():
            os.utime(file, (1e9, 1e9))  # Postfix waits for files that are less than a second old
        self._control("start")

    def queued(self):
        folders = ("incoming", "active", "deferred", "hold")
        return sum(len(names) for folder in folders for _, _, names in os.walk(self.path / "queue" / folder))

    def flush(self):
        """Retry queued mail now. A retry that meets a delivery in progress is otherwise put off for 60 s."""
        self._control("flush")

    def stop(self):
        self._control("abort")  # `stop` sends the same signal, and then polls once a second

    def _control(self, verb):
        done = subprocess.run([self._program, "-c", self.path / "etc", verb], capture_output=True)
        assert done.returncode == 0, (done.stderr, self.log)


def dovecot_command(name, version):
    """Return the words that run one of Dovecot's programs.

    2.4 is Debian 13's, which .ci/run unpacks with its libraries and names in $DOVECOT_2_4. It runs in a
    mount namespace of its own, with that /usr in place of the system's.
    """
    if version == "2.3":
        return [program(name, as_root=True)]
    usr = Path(os.environ.get("DOVECOT_2_4") or missing("Dovecot 2.4"), "usr")
    inside = Path("/usr", Path(program(name, folder=f"{usr}/sbin:{usr}/bin")).relative_to(usr))
    script = 'mount --bind "$0" /usr && exec "$@"'
    return [program("unshare", as_root=True), "--mount", "sh", "-c", script, str(usr), str(inside)]


def dovecot_basics(path, version):
    """Return the settings for folders under `path`, and for any user with PASSWORD."""
    nobody = pwd.getpwnam("nobody")
    common = f"""
base_dir = {path}/run
state_dir = {path}/state
log_path = {path}/log
postmaster_address = postmaster@example.org
hostname = store.example.org
submission_host = 127.0.0.1:1
mail_fsync = never"""
    if version == "2.3":
        return f"""{common}
mail_location = maildir:~/Maildir
passdb {{\n driver = static\n args = password={PASSWORD}\n}}
userdb {{\n driver = static\n args = uid={nobody.pw_uid} gid={nobody.pw_gid} \
  home={path}/mail/%d/%n allow_all_users=yes\n}}"""
    return f"""dovecot_config_version = 2.4.0
dovecot_storage_version = 2.4.0{common}
mail_driver = maildir
mail_home = {path}/mail/%{{user | domain}}/%{{user | username}}
mail_path = ~/Maildir
mail_uid = {nobody.pw_uid}
mail_gid = {nobody.pw_gid}
passdb static {{\n password = {PASSWORD}\n}}
userdb static {{\n allow_all_users = yes\n}}"""


class _DovecotInstance(_Instance):
    def _launch(self):
        command = [*self._command, "-F", "-c", self.path / "dovecot.conf"]
        self.process = subprocess.Popen(command, process_group=0)

    def __exit__(self, *_):
        """Kill it with its children, since an orderly stop takes one to six seconds."""
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        super().__exit__()


class Dovecot(_DovecotInstance):
    """IMAPS and LMTP for any address, into `mail`/domain/user/Maildir."""

    def __init__(self, extra="", version="2.3"):
        self._command = dovecot_command("dovecot", version)
        super().__init__()
        self.lmtp_port, self.mail = free_port(), self.path / "mail"
        self.certificate, key = certificate(self.path)
        nobody = pwd.getpwnam("nobody")
        for folder in (self.mail, self.path / "sieve"):
            folder.mkdir()
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        shutil.copy(ROOT / "config/spam.sieve", self.path / "sieve")
        if version == "2.3":
            ours, tls = "dovecot.conf", f"ssl_cert = <{self.certificate}\nssl_key = <{key}"
        else:
            ours = "dovecot-2.4.conf"
            tls = f"ssl_server_cert_file = {self.certificate}\nssl_server_key_file = {key}"
        (self.path / "dovecot.conf").write_text(f"""{dovecot_basics(self.path, version)}
listen = 127.0.0.1
protocols = imap lmtp
{tls}
auth_failure_delay = 0
mail_max_userip_connections = 100
service anvil {{\n unix_listener anvil-auth-penalty {{\n mode = 0\n}}\n}}
service imap-login {{
  inet_listener imap {{\n port = 0\n}}
  inet_listener imaps {{\n port = {self.port}\n}}
}}
service lmtp {{\n inet_listener lmtp {{\n port = {self.lmtp_port}\n}}\n}}
{extra}
{snippet(ours, {"/etc/dovecot": self.path / "sieve"})[""]}""")
        self.start()

    def start(self):
        self._launch()
        self.wait(lambda: accepts(self.lmtp_port))

    def login(self, user):
        client = imaplib.IMAP4_SSL(
            "127.0.0.1", self.port, ssl_context=ssl.create_default_context(cafile=self.certificate)
        )
        client.login(user, PASSWORD)
        return client

    def files(self, user, folder=""):
        maildir = self.mail / "example.org" / user / "Maildir" / folder
        return [*maildir.glob("cur/*"), *maildir.glob("new/*")]


class OpenDkim(_Instance):
    """A milter that signs INSIDE's mail for example.org, and verifies the rest by `keys`, without the DNS."""

    def __init__(self, keys=(), port=None, **settings):
        self._program = program("opendkim")
        super().__init__()
        self.port = port or self.port
        self.key_record = self.make_key("out")
        (self.path / "keys").write_text("".join(f"{name} {text}\n" for name, text in dict(keys).items()))
        settings = {
            "Socket": f"inet:{self.port}@127.0.0.1",
            "Domain": "example.org",
            "Selector": "out",
            "KeyFile": self.path / "out.private",
            "RequireSafeKeys": "no",
            "InternalHosts": f"csl:{INSIDE}",
            "TestPublicKeys": self.path / "keys",
            "AuthservID": "mx.example.org",
            "Canonicalization": "relaxed/simple",  # these two as Debian sets them
            "OversignHeaders": "From",
        } | settings
        (self.path / "conf").write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
        with (self.path / "log").open("w") as log:
            self.process = subprocess.Popen([self._program, "-f", "-x", self.path / "conf"], stderr=log)
        self.wait(lambda: accepts(self.port))

    def make_key(self, selector, *options):
        """Write SELECTOR.private with opendkim-genkey, and return the text of its DNS record."""
        subprocess.run([program("opendkim-genkey"), "-D", self.path, "-s", selector, *options], check=True)
        return "".join(re.findall(r'"([^"]*)"', (self.path / f"{selector}.txt").read_text()))

    def stop(self):
        self.process.kill()  # libmilter takes five seconds to notice SIGTERM
        self.process.wait()


class Postgrey(_Instance):
    def __init__(self, *options, port):
        command = [program("postgrey", as_root=True), *options, "--user=nobody", "--group=nogroup"]
        super().__init__()
        self.port = port
        shutil.chown(self.path, "nobody")
        with (self.path / "log").open("w") as log:
            self.process = subprocess.Popen([*command, f"--dbdir={self.path}"], stdout=log, stderr=log)
        self.wait(lambda: accepts(self.port))


class Clamd(_Instance):
    """ClamAV's daemon on a socket and a port. Its one signature finds a file that starts with VIRUS."""

    VIRUS, SIGNATURE = b"A harmless file that plays a virus in these tests.", "Test.Harmless.UNOFFICIAL"

    def __init__(self, **settings):
        self._program = program("clamd")
        super().__init__()
        self.socket = self.path / "clamd.ctl"
        (self.path / "signatures").mkdir()
        (self.path / "signatures/test.ndb").write_text(f"Test.Harmless:0:0:{self.VIRUS.hex()}\n")
        settings = {
            "Foreground": "yes",
            "LocalSocket": self.socket,
            "TCPAddr": "127.0.0.1",
            "TCPSocket": self.port,
            "DatabaseDirectory": self.path / "signatures",
            "TemporaryDirectory": self.path,
            "LogFile": self.path / "log",
            "LogClean": "yes",
        } | settings
        (self.path / "conf").write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
        self.start()

    def start(self):
        self.process = subprocess.Popen([self._program, "-c", self.path / "conf"], stdout=subprocess.DEVNULL)
        self.wait(lambda: accepts(self.port))

    def stop(self):
        self.process.kill()
        self.process.wait()

    @property
    def scans(self):
        return len(re.findall(r"(?m)^instream.* (OK|FOUND)$", self.log))


class PostgreSQL(_Instance):
    def __init__(self):
        self._folder = os.pathsep.join([*glob.glob("/usr/lib/postgresql/*/bin"), os.environ["PATH"]])
        program("initdb", folder=self._folder)
        super().__init__()
        self._user = {"user": "nobody", "cwd": self.path} if os.geteuid() == 0 else {}
        self._databases = 0
        if self._user:
            shutil.chown(self.path, "nobody")
        self._run("initdb", "-D", self.path / "data", "-U", "spamd", "-A", "trust", "-E", "UTF8", "--no-sync")
        self.start()

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.path} -c fsync=off"
        self._run("pg_ctl", "start", "-w", "-D", self.path / "data", "-l", self.path / "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "-m", "immediate", "-D", self.path / "data")

    def database(self):
        self._databases += 1
        self._run(
            "createdb", "-h", "127.0.0.1", "-p", str(self.port), "-U", "spamd", f"store{self._databases}"
        )
        return f"postgresql://spamd@127.0.0.1:{self.port}/store{self._databases}"

    def _run(self, name, *arguments):
        done = subprocess.run(
            [program(name, folder=self._folder), *arguments], capture_output=True, **self._user
        )
        assert done.returncode == 0, (done.stderr, self.log)


class Exim(_Instance):
    """Takes one message on standard input, and keeps it in its queue."""

    def __init__(self, spamd_port):
        # It cannot be installed beside Postfix, so .ci/run unpacks it and names it in $EXIM.
        self._program = program(os.environ.get("EXIM", "exim4"), as_root=True)
        super().__init__()
        ours = snippet("exim.conf", {" 783": f" {spamd_port}"})
        (self.path / "spool").mkdir()
        shutil.chown(self.path / "spool", "nobody")
        (self.path / "exim.conf").write_text(f"""
primary_hostname = mx.example.org
exim_user = nobody
exim_group = nogroup
spool_directory = {self.path}/spool
log_file_path = {self.path}/spool/%slog
keep_environment =
tls_advertise_hosts =
queue_only
host_lookup =
hostlist relay_from_hosts = {INSIDE}
acl_smtp_rcpt = accept
acl_smtp_data = check_data
{ours["main section"]}
begin acl
check_data:
{ours["in the DATA ACL"]}
  accept
""")

    def receive(self, raw, origin=("-oMa", "192.0.2.7")):
        """The headers that it would deliver."""
        dialogue = (
            b"HELO client.example\r\nMAIL FROM:<writer@example.org>\r\n"
            b"RCPT TO:<reader@example.org>\r\nDATA\r\n%s.\r\nQUIT\r\n"
        ) % raw
        done = subprocess.run(
            [self._program, "-C", self.path / "exim.conf", *origin, "-bs"],
            input=dialogue,
            capture_output=True,
            timeout=60,
        )
        queued = re.search(rb"250 OK id=(\S+)", done.stdout)
        assert queued, done
        spooled = (self.path / f"spool/input/{queued[1].decode()}-H").read_text()
        return re.findall(r"(?m)^\d{3,}[ A-Z] (.*)", spooled)  # a star marks a removed header
