from email.message import EmailMessage


def mail(subject, text):
    message = EmailMessage()
    message["From"], message["Subject"] = "someone@example.com", subject
    message.set_content(text, cte="base64")
    return message


def test_text_on_both_sides_of_a_photo_and_no_attachment(file, read):
    message = mail("Screen", "Here is a photo:")
    message.add_attachment(b"\x89PNG", "image", "png", disposition="inline")
    message.add_attachment("It arrived cracked.", disposition="inline")
    message.add_attachment("A long log.", filename="log.txt")
    message.add_attachment("Another log.", filename="more.txt", disposition="inline")

    got = read(file(bytes(message), "t.eml"))

    assert got.text == "Subject: Screen\nBody: Here is a photo:\n\nIt arrived cracked."


def test_the_html_stands_in_for_a_blank_plain_part(file, read):
    message = mail("Help", " ")
    message.add_alternative("<p>Charged twice.</p>", subtype="html")

    assert read(file(bytes(message), "t.eml")).text == "Subject: Help\nBody: Charged twice."


def test_a_forwarded_mail_is_part_of_the_ticket_without_its_addresses(file, read):
    message = mail("Fwd", "See below.")
    message.add_attachment(mail("Refund", "Charged twice."))

    got = read(file(bytes(message), "t.eml"))

    assert got.text == "Subject: Fwd\nBody: See below.\n\nCharged twice."


def test_a_subject_in_bare_bytes_takes_the_encoding_of_the_body(file, read):
    content = "Subject: 환불 문의\nContent-Type: text/plain; charset=euc-kr\n\n두 번 결제됐어요"

    got = read(file(content.encode("cp949"), "t.eml"))

    assert got.text == "Subject: 환불 문의\nBody: 두 번 결제됐어요"


def test_a_mailbox_gives_a_ticket_for_each_mail(file, read):
    mails = [
        b"Subject: Late\n\nFrom 10:30 on.\n\n>From Monday on.\n",
        b"Subject: Bad\nContent-Type: text/plain; charset=utf-8\n\n\xff\n",
        bytes(mail("로그인", "안 돼요")),
    ]
    start = b"From someone@example.com Mon Mar  2 09:05:00 2026\n"

    got = read(file(b"\n".join(start + each for each in mails), "t.mbox"))

    assert got.texts == [
        "Subject: Late\nBody: From 10:30 on.\n\nFrom Monday on.",
        "",
        "Subject: 로그인\nBody: 안 돼요",
    ]
    assert "t.mbox, line 8: the email is damaged" in got.problems[1]
