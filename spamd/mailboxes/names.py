"""Tells Junk from ordinary folders, from Sent, and from those that teach nothing."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from spamd.mailboxes.base import Place


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip()).casefold()  # macOS stores é as e and an accent


def _names(text: str) -> frozenset[str]:
    return frozenset(map(_folded, text.split(",")))


_INBOX = _names(
    """Inbox, In, Posteingang, Boîte de réception, Bandeja de entrada, Posta in arrivo,
    Caixa de entrada, Postvak IN, Inkorg, Входящие, 受信トレイ, 收件箱, 받은편지함"""
)
_JUNK = _names(
    """Junk, Spam, Junk E-mail, Junk Email, Junk Mail, Junk-E-Mail, Junkmail, Bulk Mail, Spamverdacht,
    Unerwünscht, Courrier indésirable, Indésirables, Pourriel, Pourriels, Correo no deseado,
    No deseado, Correo basura, Posta indesiderata, Indesiderata, Lixo eletrônico, Lixo eletrónico,
    Ongewenste e-mail, Ongewenst, Skräppost, Søppelpost, Uønsket mail, Uønsket post, Roskaposti,
    Wiadomości-śmieci, Niechciane, Nevyžádaná pošta, Levélszemét, Gereksiz, Önemsiz, Спам,
    Нежелательная почта, Ανεπιθύμητα, 迷惑メール, 垃圾邮件, 垃圾郵件, 스팸, 스팸함, 정크 메일"""
)
_TRASH = _names(
    """Trash, Bin, Deleted, Deleted Items, Deleted Messages, Expunged, Papierkorb, Gelöschte Elemente,
    Gelöschte Objekte, Gelöscht, Corbeille, Éléments supprimés, Papelera, Elementos eliminados,
    Cestino, Posta eliminata, Lixeira, Lixo, Itens Excluídos, Prullenbak, Verwijderde items,
    Papperskorg, Papperskorgen, Papirkurv, Roskakori, Kosz, Koš, Kuka, Çöp kutusu, Корзина,
    Удаленные, Удалённые, ゴミ箱, ごみ箱, 削除済みアイテム, 已删除, 已删除邮件, 垃圾桶, 휴지통"""
)
_SENT = _names(
    """Sent, Sent Items, Sent Mail, Sent-mail, Sent Messages, Gesendet, Gesendete Elemente,
    Gesendete Objekte, Envoyés, Éléments envoyés, Messages envoyés, Enviados, Elementos enviados,
    Inviata, Posta inviata, Itens Enviados, Verzonden, Verzonden items, Skickat, Sendt, Lähetetyt,
    Wysłane, Отправленные, 送信済み, 送信済みメール, 已发送, 已发送邮件, 보낸편지함"""
)
_DRAFTS = _names(
    """Drafts, Draft, Chat, Entwürfe, Brouillons, Borradores, Bozze, Rascunhos, Concepten, Utkast,
    Luonnokset, Szkice, Черновики, 下書き, 草稿, 草稿箱, 임시보관함"""
)
# Mail clients keep their user's own writing in these. Gmail has no such labels of its own.
_CLIENTS_OWN = _names("Outbox, Unsent Messages, Templates")
# All, Flagged and Important are views of other folders.
_SILENT_USES = frozenset([r"\trash", r"\drafts", r"\all", r"\flagged", r"\important"])
_NO_MAILBOX = frozenset([r"\noselect", r"\nonexistent"])

_NUMBERING = re.compile(r"(?:[ _.-]\d[\d-]{0,9}| \(\d{1,4}\))$")  # Junk-1, Sent 2024, Trash (2)
_FILE_ENDINGS = re.compile(r"(?:\.(?:sbd|mbox|mbx|mbs|mmdf|txt|bak|old|gz|bz2|xz|zst)){1,4}$", re.IGNORECASE)


class FolderNames:
    def __init__(self, junk: Iterable[str] = (), trash: Iterable[str] = ()) -> None:
        """The given names are added to the usual ones, and win over them."""
        given_junk, given_trash = set(map(_folded, junk)), set(map(_folded, trash))
        self._junk = (_JUNK - given_trash) | given_junk
        self._sent = _SENT - given_junk - given_trash
        self._silent_labels = ((_TRASH | _DRAFTS) - given_junk) | given_trash
        self._silent = self._silent_labels | (_CLIENTS_OWN - given_junk)

    def kind(self, path: Sequence[str], uses: Iterable[str] = ()) -> Place | None:
        """For a folder's path and its special-use flags. Subfolders go with their parent.

        None is for folders that are never looked into.
        """
        marks = {use.lower() for use in uses}
        if marks & _NO_MAILBOX:
            return None
        if r"\junk" in marks:
            return Place.JUNK
        if r"\sent" in marks:
            return Place.SENT
        if marks & _SILENT_USES:
            return None
        unnumbered = [_NUMBERING.sub("", name) for name in path]
        return self._by_names([*path, *unnumbered, "/".join(path), ".".join(path)], self._silent)

    def kind_by_labels(self, labels: Iterable[str]) -> Place | None:
        """The same for a message with Gmail's labels."""
        return self._by_names(labels, self._silent_labels)

    def place(self, path: Sequence[str], uses: Iterable[str] = ()) -> Place | None:
        """None for a folder that teaches nothing."""
        return _unless_sent(self.kind(path, uses))

    def place_by_labels(self, labels: Iterable[str]) -> Place | None:
        return _unless_sent(self.kind_by_labels(labels))

    def _by_names(self, spellings: Iterable[str], silent: frozenset[str]) -> Place | None:
        names = set(map(_folded, spellings))
        if names & silent:
            return None
        if names & self._sent:
            return Place.SENT
        return Place.JUNK if names & self._junk else Place.ORDINARY


def _unless_sent(kind: Place | None) -> Place | None:
    return None if kind == Place.SENT else kind


def is_inbox(path: Sequence[str]) -> bool:
    return bool(path) and _folded(path[-1]) in _INBOX


def folder_path(file_names: Iterable[str]) -> list[str]:
    """A folder's path as its user sees it, from the names of the directories and the file it lies in."""
    path: list[str] = []
    for file_name in file_names:
        if file_name.startswith("."):  # Maildir++
            path += file_name[1:].split(".")
        elif file_name.startswith("INBOX."):
            path += _FILE_ENDINGS.sub("", file_name).split(".")
        else:
            path.append(_FILE_ENDINGS.sub("", file_name))
    return [_decoded(name) for name in path]


def _decoded(name: str) -> str:
    if "&" not in name:
        return name
    from imapclient import imap_utf7  # slow to import, with all its network code

    try:
        return str(imap_utf7.decode(name.encode("ascii")))
    except UnicodeError:  # already UTF-8 on disk
        return name
