"""Read a saved email (.eml) as one record: its subject and body, without addresses or files."""

import email
import email.policy

from jobmill.producers.files.formats.delimited import TOO_LONG
from jobmill.producers.files.limits import MAX_ROW_CHARACTERS
from jobmill.producers.files.record import Origin, Record
from jobmill.producers.files.sources import Source

_MOST_BYTES = 3 * MAX_ROW_CHARACTERS
_SUPERSETS = {
    "euc-kr": "cp949",
    "ks_c_5601-1987": "cp949",
    "iso-8859-1": "cp1252",
    "us-ascii": "utf-8",
}


def mail_record(source: Source) -> Record:
    record = Record({"subject": "", "body": ""}, Origin(source.name, "table"), 1)
    if source.size > _MOST_BYTES:
        return record.failing(TOO_LONG)
    try:
        message = email.message_from_bytes(source.head(_MOST_BYTES), policy=email.policy.default)
        record.values["subject"] = str(message["subject"] or "").encode().decode()
        if body := message.get_body(("plain", "html")):
            charset = body.get_content_charset("utf-8")
            payload = body.get_payload(decode=True)
            if isinstance(payload, bytes):
                record.values["body"] = payload.decode(_SUPERSETS.get(charset, charset))
    except (ValueError, LookupError, RecursionError):
        return record.failing("the email is damaged, or isn't in the encoding that it declares.")
    return record
