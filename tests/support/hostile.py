"""Messages built to exhaust a parser."""

from functools import cache


def _html(body):
    return b"Content-Type: text/html\r\n\r\n" + body


@cache
def messages():
    multipart = b"Content-Type: multipart/mixed; boundary=%d\r\n\r\n--%d\r\n"
    cases = {
        "deep nesting": b"".join(multipart % (depth, depth) for depth in range(20_000)),
        "nested messages": b"Content-Type: message/rfc822\r\n\r\n" * 50_000,
        "many parts": multipart % (0, 0) + b"Content-Type: text/html\r\n\r\n<b>x\r\n--0\r\n" * 50_000,
        "many large parts": multipart % (0, 0) + (_html(b"<div>" * 5000) + b"\r\n--0\r\n") * 50,
        "many headers": b"X-Filler: =?utf-8?q?a?=\r\n" * 150_000,
        "one long header": b"Subject: " + b"=?utf-8?q?a " * 300_000,
        "long parameters": multipart % (0, 0)
        + (b"Content-Type: text/plain; " + b"a" * 5000 + b" b=\r\n\r\n\r\n--0\r\n") * 200,
        "blank lines": b"\r\n" * 2_000_000,
        "one endless line": b"x" * 5_000_000,
        "quoted From": b"\r\n" + b">" * 2_000_000,
        "combining marks": b"\r\n" + ("e" + "\u0301\u0323" * 500_000).encode(),
        "expanding letters": b"\r\n" + "\ufdfa".encode() * 500_000,
        "base64 padding": b"Content-Transfer-Encoding: base64\r\n\r\n" + b"aa=" * 500_000,
        "deep html": _html(b"<div><table><td>" * 100_000),
        "cloned elements": _html(b"".join(b"<b a=%d>" % n for n in range(2500)) + b"<p>x" * 100_000),
        "cloned attribute": _html(b"<p><a href=" + b"x" * 300_000 + b">" + b"<p>x" * 5000),
        "nested links": _html(b"<a href=x>" * 5000 + b"word " * 90_000),
        "many attributes": _html(b"<p " + b" ".join(b"a%d=1" % n for n in range(100_000)) + b">x"),
        "merged attributes": _html(b"".join(b"<body a%d b%d c%d>" % (n, n, n) for n in range(6000))),
        "open comments": _html(b"<!--" * 500_000),
        "many styles": _html(
            b"".join(b'<p style="color:#%06x;background:#%06x">x' % (n, n * 7) for n in range(20_000))
        ),
        "long style": _html(b"".join(b'<p style="font:%s%d">x' % (b"1" * 2000, n) for n in range(500))),
        "copied options": _html(
            b"<select><button><selectedcontent></selectedcontent></button><option selected><ul><li>ab" * 10
            + b"<select><selectedcontent></selectedcontent><option selected><table><td>ab" * 40
        ),
        "nested style sheets": _html(b"<math>" + b"<style>" * 5000 + b"p}" * 20_000),
        "types without a slash": multipart % (0, 0)
        + b"".join(b"Content-Type: %d%s\r\n\r\n\r\n--0\r\n" % (n, b"t" * 4000) for n in range(120)),
        "lines like boundaries": b"".join(
            b"Content-Type: multipart/mixed; boundary=%s\r\n\r\n--%s\r\n" % (b"b" * n, b"b" * n)
            for n in range(1, 17)
        )
        + b"\r\n--bbbbbbbbbbbbbbbbbx" * 100_000,
        "many charsets": b"".join(b"X: =?c%d?q?=FF?=\r\n" % n for n in range(4000)),
        "punycode": b"Content-Type: text/plain; charset=punycode\r\n\r\n"
        + b"a" * 500_000
        + b"-"
        + b"z" * 500_000,
        "only brackets": _html(b"<" * 4_000_000),
        "long number": _html(b"<b>" * 7000 + b"&#" + b"9" * 5000),
        "many rules and classes": _html(
            b"<style>%s</style>" % b"".join(b".c%d{display:none}" % n for n in range(1000))
            + b"".join(b"<t%d class='%s'>x" % (n, b"c1 c2 c3 c4 c5 c6 c7 c8 " * 2) for n in range(5000))
        ),
        "long style sheet": _html(
            b"<style>" + b".a,.b{display:none}" * 50_000 + b"</style>" + b"<p class='a b'>x" * 5000
        ),
    }
    return {name: raw + b"\r\n" for name, raw in cases.items()}
