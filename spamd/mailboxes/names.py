"""Tells Junk from ordinary folders, and from those that teach nothing."""

from collections.abc import Iterable, Sequence

from spamd.mailboxes.base import Place


def _names(text: str) -> frozenset[str]:
    return frozenset(name.strip().casefold() for name in text.split(","))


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
_OWN_WRITING = _names(
    """Drafts, Draft, Sent, Sent Items, Sent Mail, Sent Messages, Outbox, Unsent Messages, Templates,
    Chat, Entwürfe, Gesendet, Gesendete Elemente, Gesendete Objekte, Brouillons, Envoyés,
    Éléments envoyés, Messages envoyés, Borradores, Enviados, Elementos enviados, Bozze, Inviata,
    Posta inviata, Rascunhos, Itens Enviados, Concepten, Verzonden, Verzonden items, Utkast, Skickat,
    Sendt, Luonnokset, Lähetetyt, Wysłane, Szkice, Черновики, Отправленные, 下書き, 送信済み,
    送信済みメール, 草稿, 草稿箱, 已发送, 已发送邮件, 임시보관함, 보낸편지함"""
)
# All and Flagged are views of other folders.
_SILENT_USES = frozenset(
    ["\\trash", "\\drafts", "\\sent", "\\all", "\\flagged", "\\important", "\\noselect", "\\nonexistent"]
)


class FolderNames:
    def __init__(self, junk: Iterable[str] = (), trash: Iterable[str] = ()) -> None:
        """The given names are added to the usual ones, and win over them."""
        given_junk, given_trash = ({name.casefold() for name in names} for names in (junk, trash))
        self._junk = (_JUNK - given_trash) | given_junk
        self._silent = ((_TRASH | _OWN_WRITING) - given_junk) | given_trash

    def place(self, path: Sequence[str], uses: Iterable[str] = ()) -> Place | None:
        """For a folder's path and its special-use flags. Subfolders go with their parent."""
        marks = {use.lower() for use in uses}
        names = {name.casefold() for name in [*path, "/".join(path), ".".join(path)]}
        if "\\junk" in marks:
            return Place.JUNK
        if marks & _SILENT_USES or names & self._silent:
            return None
        return Place.JUNK if names & self._junk else Place.ORDINARY
