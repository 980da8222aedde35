"""The words for rights, outcomes and laws, in the main EU languages. Patterns match `folded` text.

Reading is strict and warning is loose. A cell is read as a kind only if every word in it is understood, so
"do not delete" is no erasure. One word anywhere in a cell is enough for a warning.

Words that narrow a right, as "partial" does "erasure", are read first and take the broad word with them. So
whatever may ask for less than a whole erasure never counts as one.
"""

import re
import unicodedata
from collections.abc import Mapping

NEGATIVE = "negative"
UNANSWERED = ("objection", "portability")
"""The rights that are no kind of request at the desk."""
PERHAPS_PARTIAL = "perhaps partial"
"""An erasure that may be of everything, or of a part."""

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
    r"|limitacao|beperking|ograniczeni\w+|begransning"
    r"|(right|request) to limit|limit (the )?(use|processing)",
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
_ERASE = (
    r"(eras(e|ure)|delet(e|ion)|forget|remov(e|al)|clear|wipe|lo(e)?sch(ung|en)|effacement|suppression"
    r"|supresion|borrado|eliminacion|cancellazione|apagamento|eliminacao|verwijdering|wissing|usuniecie"
    r"|radering|sletning)"
)
_PARTLY = (
    r"(partial(ly)?|partly|selective(ly)?|teilweise|partiel(le)?|parcial|parziale|gedeeltelijke?|czesciowe"
    r"|delvis)"
)
_GROUP = r"(scope|session|run|agent|app|organi[sz]ation|org|tenant|workspace)s?"
_MINE = r"((my|his|her|their|the|this|that|these|those|an?) )?"
_NARROW = {
    "mentions": rf"({_ERASE} (of )?(all )?(the )?)?(third party )?mentions( {_ERASE})?|redact(ion)?"
    r"|erwa(e)?hnungen|schwa(e)?rzung|menciones|menzioni|mencoes|vermeldingen|wzmianki",
    "reads": r"who (has |have )?(read|accessed|viewed|seen|saw|looked at)"
    r"|(read|access) (logs?|history)"
    r"|zugriffs(protokoll|log)\w*|(journal|historique) d(es)? acces|registro de(gli)? acces(os|si|sos)"
    r"|toegangslog\w*|historia dostepu",
    "memories": rf"{_PARTLY} (data )?{_ERASE}|{_ERASE} (request )?({_PARTLY}|in part)|teillo(e)?schung"
    rf"|{_ERASE} (of )?(some|certain|specific|selected|chosen|individual|single|one|a single|parts?)"
    r"( of)?( my| his| her| their| the)?( memory| memories)?"
    rf"|{_ERASE} (of )?(a|this|that) memory|{_ERASE} what (i|he|she|they) (said|told|wrote)"
    r"|(some|certain|specific|selected|chosen) memories",
    "scope": rf"{_ERASE} (of )?{_MINE}{_GROUP}|{_GROUP} {_ERASE}|(run|agent|app|org) id",
    PERHAPS_PARTIAL: rf"{_ERASE} (of )?{_MINE}(memory|memories|history)"
    rf"|{_ERASE} (of )?{_MINE}(chat|conversation|message)s?( history)?"
    rf"|(memory|memories|chat|conversation|history) {_ERASE}|{_ERASE} (only|just)|(only|just) {_ERASE}"
    rf"|{_ERASE} (everything|anything|all|data|information) (about|regarding|concerning) (my|his|their)"
    rf"|{_ERASE} (\b(all|my|his|her|their|the|data|everything) )*(except|apart from|but keep|but not)",
}
"""These mean the same in any sentence, and are read in this order."""
_NARROW_TERSE = {
    "mentions": r"mention",
    "reads": r"reads",
    "memories": _PARTLY,
    PERHAPS_PARTIAL: r"memory|memories",
    "scope": r"scope",
}
_LABEL_WORDS = 2
_ACCESS = re.compile(r"\b(access?o?|acesso|dostep)\b")

_FILLER = re.compile(
    r"\b(rights?|to|of|be|for|the|a|an|and|my|me|all|full|please|requests?|data|personal|info|information"
    r"|subject|account|user|customer|consumer|under|uk|eu|gdpr|ccpa|cpra|dsgvo|rgpd|avg|rodo|dsa?r|web|form"
    r"|recht|auf|antrag|anfrage|der|meiner?|daten|droit|demande|d|l|de|des|mes|donnees|derecho|solicitud|al"
    r"|datos|diritto|richiesta|di|dei|alla?|dati|direito|pedido|ao|dos|dados|op|van|verzoek|tot|gegevens"
    r"|prawo|do|danych|wniosek|o|ratt|till)\b"
)
_FILLER_OF = {
    "restriction": re.compile(
        r"\b(processing|use|disclosure|sensitive|verarbeitung|du|traitement|del|tratamiento|trattamento"
        r"|tratamento|verwerking|przetwarzania|av|behandling|la)\b"
    ),
    "correction": re.compile(r"\b(inaccurate|incorrect|wrong|details|la)\b"),
    "memories": re.compile(rf"\b({_ARTICLE}17|{_ERASE})\b"),
    "mentions": re.compile(rf"\b({_ARTICLE}17|{_ERASE}|name|in|other|others|people|s|memories)\b"),
    "reads": re.compile(rf"\b({_ARTICLE}15|memories)\b"),
}
"""Words that add nothing to one right, and would change the meaning of another."""
WHOLE = re.compile(
    r"(all|full|whole|entire|complete|total|everything|account|user( id)?|person|customer|subject|alles?|tout"
    r"|todo|tutto|n a|none)( (personal )?(data|account|erasure|deletion))?"
)
"""What a column about a request's extent says if nothing is to be spared."""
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
_NARROW_IN_SENTENCE, _NARROW_IN_LABEL = _compiled(_NARROW), _compiled(_NARROW, _NARROW_TERSE)
_ALL_WORDS = (words for table in (_PLAIN, _TERSE, _NARROW, _NARROW_TERSE) for words in table.values())
_ANY = re.compile(rf"\b(?:{'|'.join(_ALL_WORDS)})\b")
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
    if words in ("dsar", "dsar request"):
        return "access"
    if words in ("memories", "memories request"):  # The kind's own name.
        return "memories"
    for table in _NARROW_IN_SENTENCE, _NARROW_IN_LABEL, _IN_LABEL:
        rights = [right for right, pattern in table.items() if pattern.search(words)]
        if rights:
            whole = (each for each in rights if _is_all_about(each, table[each].sub("", words)))
            return next((each for each in whole if each not in (NEGATIVE, PERHAPS_PARTIAL)), None)
    return None


def _is_all_about(right: str, rest: str) -> bool:
    """Return whether the words beside those that name a right add nothing to it."""
    if filler := _FILLER_OF.get(right):
        rest = filler.sub("", rest)
    return not _FILLER.sub("", rest).strip()


def narrower_right(text: str) -> str | None:
    """Return what the text asks for, if that is or may be less than a whole erasure or a whole copy."""
    found, _ = _narrowed(gist(text), _NARROW_IN_LABEL)
    return found[0][0] if found else None


def _narrowed(words: str, patterns: Mapping[str, re.Pattern[str]]) -> tuple[list[tuple[str, str]], str]:
    """Return each narrow right with the words that name it, and the words that are left."""
    found = []
    for meaning, pattern in patterns.items():
        found += [(meaning, each[0]) for each in pattern.finditer(words)]
        words = pattern.sub("", words)
    return found, words


def other_right(text: str) -> str | None:
    """Return a right that the text surely names, unless it names erasure too. "Update" and "DSAR" do not."""
    words = gist(text)
    if not _ANY.search(words):
        return None
    if narrow := narrower_right(text):
        return narrow
    if _IN_LABEL["erasure"].search(words):
        return None
    others = ("objection", "restriction", "correction", "portability", "access")
    named = (right for right in others if _IN_SENTENCE[right].search(words))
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
    narrow, words = _narrowed(words, _NARROW_IN_LABEL if terse else _NARROW_IN_SENTENCE)
    patterns = _IN_LABEL if terse else _IN_SENTENCE
    broad = [(meaning, found[0]) for meaning, each in patterns.items() for found in each.finditer(words)]
    return narrow + broad
