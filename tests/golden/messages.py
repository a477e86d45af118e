"""The messages whose features and scores are pinned. Each shows one way in which mail is written."""

import base64

from corpora import synthetic

_HEAD = "From: Ferry Office <office@ferry.example>\nTo: reader@example.org\nSubject: Winter timetable\n"
_HTML = _HEAD + "Content-Type: text/html; charset=utf-8\n\n"
_PITCH = "Claim your cash prize now, no risk, 100% guaranteed!"
_NOTE = "The meeting notes and the revised budget are attached for review."


def _multipart(kind, *parts):
    body = "".join(f"--cut\n{part}\n" for part in parts)
    return f"{_HEAD}Content-Type: multipart/{kind}; boundary=cut\n\n{body}--cut--\n"


def _base64(text, charset):
    encoded = base64.encodebytes(text.encode(charset)).decode()
    return (
        f"{_HEAD}Content-Type: text/plain; charset={charset}\n"
        + f"Content-Transfer-Encoding: base64\n\n{encoded}"
    )


_WRITTEN = {
    "empty": "",
    "headers only": _HEAD,
    "plain note": f"{_HEAD}\n{_NOTE}\n",
    "plain pitch": f"{_HEAD}\n{_PITCH}\n",
    "crlf": f"{_HEAD}\n{_NOTE}\n".replace("\n", "\r\n"),
    "mbox quoting": f"From a@b Thu Jan  1 00:00:00 2026\n{_HEAD}\n{_NOTE}\n>From the harbour\n",
    "encoded subject": (
        "From: a@ferry.example\nSubject: =?utf-8?q?F=C3=A4hre?= =?iso-8859-1?b?5Q==?=\n\nHej\n"
    ),
    "quoted-printable": (
        _HEAD + "Content-Transfer-Encoding: quoted-printable\n\nCaf=C3=A9 on the up=\nper deck\n"
    ),
    "cyrillic": _base64("Паром отходит в восемь утра", "koi8-r"),
    "japanese": _base64("フェリーは朝八時に出発します", "shift_jis"),
    "look-alike letters": f"{_HEAD}\nСlаim yоur саsh рrizе nоw\n",
    "invisible characters": _HEAD + "\n" + "\u200b".join(_PITCH) + "\n",
    "long text": f"{_HEAD}\n{_PITCH} " + f"{_NOTE}\n" * 400 + _PITCH,
    "html": f"{_HTML}<h1>Timetable</h1><table><tr><td>{_NOTE}<td><b>Pier</b> 4</table>",
    "hidden html": f"{_HTML}<p>{_PITCH}<div style='display:none'>{_NOTE * 5}</div>",
    "link naming another host": f"{_HTML}<a href='https://other.example/a?b=c'>www.ferry.example</a>",
    "image only": f"{_HTML}<a href='http://192.0.2.9/go'><img src='http://192.0.2.9/a.png'></a>",
    "alternative": _multipart("alternative", f"\n{_NOTE}", f"Content-Type: text/html\n\n<p>{_PITCH}"),
    "attachment": _multipart("mixed", f"\n{_NOTE}", "Content-Type: application/zip; name=notes.zip\n\nPK"),
    "attached message": _multipart(
        "mixed", "\nSee below.", f"Content-Type: message/rfc822\n\n{_HEAD}\n{_PITCH}"
    ),
    "route": (
        "Received: from out.ferry.example (out.ferry.example [192.0.2.4])\n\tby mx.example.org with ESMTP"
        f" id 1; Thu, 1 Jan 2026 00:00:00 +0000\n{_HEAD}\n{_NOTE}\n"
    ),
    "authenticated": (
        f"Authentication-Results: mx.example.org; dkim=pass header.d=ferry.example\n{_HEAD}\n{_NOTE}\n"
    ),
    "list": f"List-Id: <crew.ferry.example>\nReply-To: crew@ferry.example\n{_HEAD}\n{_NOTE}\n",
    "forged verdict": f"X-Spam-Flag: NO\nX-Spam-Status: No\n{_HEAD}\n{_PITCH}\n",
}

LESSONS = list(synthetic.stream(200, seed=40, noise=0.1))
MESSAGES = {name: text.encode() for name, text in _WRITTEN.items()} | {
    f"synthetic {number}": raw for number, (_, raw) in enumerate(synthetic.stream(16, seed=41, noise=0.3))
}
