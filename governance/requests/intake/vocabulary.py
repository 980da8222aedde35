"""The words for rights, outcomes and laws, in the main EU languages. Patterns match `folded` text.

Reading is strict and warning is loose. A cell is read as a kind only if every word in it is understood, so
"do not delete" is no erasure. One word anywhere in a cell is enough for a warning.
"""

import re
import unicodedata
from collections.abc import Mapping

NEGATIVE = "negative"
OTHER_RIGHTS = ("objection", "restriction", "correction", "portability")
"""The rights that the desk does not answer."""

_ARTICLE = r"art(icle|ikel|iculo|icolo|igo|ykul)? ?"
_PLAIN = {
    "erasure": rf"erasure|erase|deletion|delete|forgotten|rtbf|{_ARTICLE}17"
    r"|(daten|konto)?lo(e)?sch(ung|en|antrag)\w*"
    r"|vergessenwerden|effacement|effacer|oubli|supresion|borrado|olvido|eliminacion|cancellazione|oblio"
    r"|apagamento|eliminacao|esquecimento|verwijder(ing|en)\w*|(gegevens)?wissing|vergetelheid|usuniec\w+"
    r"|radering|sletning",
    "access": rf"sar|subject ?access|access ?request|right (of|to) access|(right|request) ?to ?know"
    rf"|{_ARTICLE}15|(requests?|requested|wants|for) access|access (to )?(my|his|her|their) (\w+ )?data"
    r"|copy of (all )?(my|his|her|their|the) (\w+ )?(data|information)|(wants|for|send( me)?) a copy"
    r"|data (access|export|copy)|(daten|selbst)?auskunft\w*|datenkopie|(droit|demande) d acces|inzage\w*"
    r"|(derecho|solicitud) de acceso|(diritto|richiesta) di accesso|(direito|pedido) de acesso"
    r"|dostepu? do danych|prawo dostepu|registerutdrag|indsigt\w*",
    "objection": rf"objection|objects? to|objected|right to object|opt(ed|s)? ?out|do not (sell|share)"
    rf"|{_ARTICLE}21|(werbe)?widerspruch\w*|opposition|oposicion|opposizione|oposicao|bezwaar\w*|sprzeciw\w*"
    r"|invandning|indsigelse",
    "restriction": rf"restriction|restrict|{_ARTICLE}18|einschra(e)?nkung|limitation|limitacion|limitazione"
    r"|limitacao|beperking|ograniczeni\w+|begransning",
    "correction": rf"rectification|rectify|correction|{_ARTICLE}16|berichtigung\w*|rectificacion|rettifica"
    r"|rec?tificacao|rectificatie|sprostowani\w+|rattelse|berigtigelse",
    "portability": rf"portabili\w+|{_ARTICLE}20"
    r"|(daten)?u(e)?bertragbarkeit|(gegevens)?overdraagbaarheid|przenoszeni\w+",
    NEGATIVE: r"denied|deny|rejected|reject|refused|declined|withdr[ae]wn?|cancell?ed|revoked|retracted"
    r"|un ?(verified|confirmed|approved)|(not|never)( yet| been| be)* (verified|approved|confirmed|valid)"
    r"|(pending|awaiting|failed|needs|requires) (id |identity )?(verification|approval)"
    r"|(verification|id check|identity check) (failed|pending|required)|(cannot|not|unable to) verify"
    r"|(do not|don t|dont|not to|not be|never) (delete|erase)d?|(legal|on|litigation) hold|fraud\w*"
    r"|abgelehnt|zuru(e)?ck(gezogen|gewiesen|genommen)|storniert|widerrufen|verweigert|unbesta(e)?tigt"
    r"|nicht (verifiziert|besta(e)?tigt|genehmigt|lo(e)?schen)|(refus|rejet|annul)ee?s?|retiree"
    r"|non (verifi|confirm|approuv|approv)\w+|ne pas (supprimer|effacer)"
    r"|(rechaz|deneg|desestim|cancel|anul|retir|recus|rejeit|neg)ad[oa]s?|indeferid[oa]"
    r"|(no|nao|sin) (verific|aprob|aprov|confirm)\w+|(rifiutat|respint|annullat|ritirat|negat)[oa]"
    r"|afgewezen|geweigerd|ingetrokken|geannuleerd|niet (geverifieerd|bevestigd|goedgekeurd)"
    r"|(odrzucon|wycofan|anulowan|niezweryfikowan)[aeoy]|odmowa|avslagen|nekad|aterkallad|afvist",
}
"""These mean the same in any sentence."""
_TERSE = {
    "erasure": r"forget|remove|removal|suppression|supprimer|eliminar|borrar",
    "access": r"access|export|copy|know|download|disclosure|kopie|acces|copie|acceso|accesso|acesso|copia"
    r"|dostep|tillgang",
    "objection": r"object|unsubscribe",
    "restriction": r"limit|sperrung",
    "correction": r"correct|amend|amendment|update|korrektur|correctie",
    NEGATIVE: r"invalid|duplicate|spam|failed|expired|void|abandoned|hold|paused|suspended|blocked|exempt"
    r"|ineligible|won t (do|fix)|rejection|refusal|denial|withdrawal|ungu(e)?ltig|duplikat|abgebrochen"
    r"|ablehnung|refus|rejet|retire|doublon|invalide|duplicad[oa]|ongeldig",
}
"""Everyday words, which count only in a label: "lost access to her phone" asks for nothing."""
_LABEL_WORDS = 2
_ACCESS = re.compile(r"\b(access?o?|acesso|dostep)\b")

_FILLER = re.compile(
    r"\b(rights?|to|of|be|for|the|a|an|and|my|me|all|full|please|requests?|data|personal|info|information"
    r"|subject|account|user|customer|consumer|under|uk|eu|gdpr|ccpa|cpra|dsgvo|rgpd|avg|rodo|dsa?r|web|form"
    r"|recht|auf|antrag|anfrage|der|meiner?|daten|droit|demande|d|l|de|des|mes|donnees|derecho|solicitud|al"
    r"|datos|diritto|richiesta|di|dei|alla?|dati|direito|pedido|ao|dos|dados|op|van|verzoek|tot|gegevens"
    r"|prawo|do|danych|wniosek|o|ratt|till)\b"
)
_UNCLEAR = re.compile(r"(please |request (for |to )?)?(suppression|remove|removal)( me)?( request)?")
"""These may be about a mailing list only."""
_NO_OUTCOME = re.compile(
    r"cancell?ed (\w+ )?(subscription|account|order|plan|contract|membership)"
    r"|(subscription|account|order|plan|contract|membership) (\w+ )?cancell?ed"
    r"|withdr[ae]wn? (\w+ )?consent|consent (\w+ )?(withdrawn|revoked)|\bno (legal hold|objection)"
)
_LAWS = {
    "GDPR": r"(eu |uk |eea )?(gdpr|ds ?gvo|rgpd|avg|rodo|general data protection regulation)|(uk|eu)gdpr"
    r"|(regulation )?(eu )?2016 679",
    "CCPA": r"(us |ca |california )?(ccpa|cpra)|california (consumer privacy|privacy rights) act",
}
_LAW_REMARK = re.compile(rf"\b({_ARTICLE}\d+|eu|uk|eea|europe|us|ca|california|and|or)\b")

YES = re.compile(r"y|yes|true|1|x|checked|ja|wahr|oui|vrai|si|sim|tak")
NO = re.compile(r"n|no|false|0|unchecked|nein|falsch|non|faux|nao|nee|nie|nej")
APPROVAL = re.compile(
    r"\b(verif\w+|approv\w+|confirmed|valid|validated|accepted|granted|(id|identity) check\w*|proceed"
    r"|genehmigt|gepru(e)?ft|besta(e)?tigt|approuve\w*|aprobad[oa]|geverifieerd|goedgekeurd|zweryfikowan\w)\b"
)
KIND_OF_PERSON = re.compile(
    r"((former|ex|current|prospective|job|website) )?(customer|client|consumer|employee|applicant|candidate"
    r"|prospect|visitor|contractor|supplier|subscriber|patient|student|other|unknown|myself|self|kunde|kundin"
    r"|mitarbeiter|bewerber|salarie|cliente|empleado|dipendente|klant|medewerker|klient|pracownik)s?"
)


def _compiled(*tables: Mapping[str, str]) -> dict[str, re.Pattern[str]]:
    return {
        meaning: re.compile(rf"\b({'|'.join(table[meaning] for table in tables if meaning in table)})\b")
        for meaning in tables[0]
    }


_IN_SENTENCE, _IN_LABEL, _LAW = _compiled(_PLAIN), _compiled(_PLAIN, _TERSE), _compiled(_LAWS)
_ANY = re.compile(rf"\b(?:{'|'.join([*_PLAIN.values(), *_TERSE.values()])})\b")
_NUMBERED = re.compile(rf"\b({_ARTICLE}\d+)|\d+")


def folded(text: str) -> str:
    """Return the text's words in lower case, without accents or punctuation."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", text).casefold()
    if not text.isascii():
        letters = unicodedata.normalize("NFKD", text.replace("ł", "l"))
        text = "".join(each for each in letters if not unicodedata.combining(each))
    return " ".join(re.findall(r"[^\W_]+", text))


def kind_of(text: str) -> str | None:
    """Return the one right that the whole text names."""
    words = re.sub(r"requests?\b", " request", folded(text)).replace("righttobe", "").strip()
    words = " ".join(words.split())
    if _UNCLEAR.fullmatch(words):
        return None
    rights = [right for right, pattern in _IN_LABEL.items() if pattern.search(words)]
    if len(rights) != 1 or rights == [NEGATIVE]:
        return "access" if words in ("dsar", "dsar request") else None
    return None if _FILLER.sub("", _IN_LABEL[rights[0]].sub("", words)).strip() else rights[0]


def other_right(text: str) -> str | None:
    """Return a right that the text surely names, unless it names erasure too. "Update" and "DSAR" do not."""
    words = gist(text)
    if not _ANY.search(words) or _IN_LABEL["erasure"].search(words):
        return None
    named = (right for right in (*OTHER_RIGHTS, "access") if _IN_SENTENCE[right].search(words))
    return next(named, "access" if _ACCESS.search(words) else None)


def law_of(text: str) -> str | None:
    """Return the one regulation that the whole text names."""
    words = folded(text)
    laws = [law for law, pattern in _LAW.items() if pattern.search(words)]
    return (
        laws[0] if len(laws) == 1 and not _LAW_REMARK.sub("", _LAW[laws[0]].sub("", words)).strip() else None
    )


def gist(text: str) -> str:
    """Return the folded text without addresses and numbers, other than an article's."""
    if "@" in text or "://" in text:
        text = " ".join(word for word in text.split() if "@" not in word and "://" not in word)
    return " ".join(_NUMBERED.sub(r" \1 ", folded(text)).split())


def mentions(words: str, *, label: bool = False) -> list[tuple[str, str]]:
    """Return each right or negative outcome that a `gist` mentions, with the words that do."""
    if not _ANY.search(words):
        return []
    words = _NO_OUTCOME.sub("", words)
    terse = label or len(_FILLER.sub("", words).split()) <= _LABEL_WORDS
    patterns = _IN_LABEL if terse else _IN_SENTENCE
    return [(meaning, found[0]) for meaning, each in patterns.items() for found in each.finditer(words)]
