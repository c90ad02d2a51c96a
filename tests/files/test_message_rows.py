"""Tables in which a row may be one message, or may only look like one."""

import pytest


@pytest.mark.parametrize(
    ("column", "public", "private"),
    [
        ("Internal Note", "FALSE", "TRUE"),
        ("is_private_comment", "", "y"),
        ("is_private", "None", "True"),
        ("Is Internal Note", "Public", "Private"),
        ("비공개 여부", "공개", "비공개"),
        ("내부 여부", "외부", "내부"),
        ("Comment Public", "TRUE", "FALSE"),
        ("Public Case Commented", "1", "0"),
        ("Reply type", "Email", "Internal note"),
        ("메시지 유형", "일반", "내부 메모"),
        ("구분", "", "내부대화"),
        ("내부메모 여부", "N", "Y"),
    ],
)
def test_a_row_that_is_marked_as_a_note_is_left_out(file, read, column, public, private):
    path = file(f"ticket,body,{column}\nT1,A refund please,{public}\nT1,Fraud risk,{private}\n")

    got = read(path, group_by="ticket")

    assert got.text == "A refund please"
    assert got.said("Private notes left out: 1")
    assert "Fraud risk" not in "".join(read(path).texts)
    assert "Fraud risk" in read(path, group_by="ticket", include_notes=True).text


@pytest.mark.parametrize(
    "table",
    [
        "id,feedback,internal\n1,Late parcel,false\n2,Fraud risk,true\n",
        "id,question,type\n1,Late parcel,reply\n2,Fraud risk,internal note\n",
    ],
)
def test_a_plain_mark_holds_whatever_the_text_is_called(file, read, table):
    assert read(file(table)).texts == ["Late parcel", ""]


def test_a_list_of_options_can_mark_a_note(file, read):
    messages = [
        {"chatId": "c1", "personType": "user", "plainText": "안 왔어요"},
        {"chatId": "c1", "personType": "manager", "plainText": "주의", "options": ["private"]},
    ]
    assert read(file({"messages": messages}), group_by="chatId").text == "Customer: 안 왔어요"


@pytest.mark.parametrize(
    "table",
    [
        "id,text,Internal Ref\n7,Late parcel,1\n8,No refund,2\n",
        "id,text,Internal notes\n7,Late parcel,1\n8,No refund,Rang them twice\n",
        "id,text,Ticket type\n7,Late parcel,Internal\n8,No refund,External\n",
        "id,text,Public comments\n7,Late parcel,0\n8,No refund,2\n",
        "id,text,user type\n7,Late parcel,Internal\n8,No refund,External\n",
        "번호,내용,내부메모 여부\n7,Late parcel,Y\n8,No refund,N\n",
        "번호,내용,종류\n7,Late parcel,노트\n8,No refund,펜\n",
        "번호,문의내용,공개여부\n7,Late parcel,비공개\n8,No refund,공개\n",
    ],
)
def test_a_ticket_is_not_mistaken_for_a_note(file, read, table):
    assert read(file(table)).texts == ["Late parcel", "No refund"]


def test_the_speaker_and_the_time_are_found_by_their_values(file, read):
    got = read(
        file(
            "ticket,Opened,Opener,Who,text,When\n"
            "T1,2026-03-01 08:00,Agent,Customer,Thanks,2026-03-02 09:10\n"
            "T1,2026-03-01 08:00,Agent,Agent,Try a reset,2026-03-02 09:05\n"
            "T1,2026-03-01 08:00,Agent,Customer,It is broken,2026-03-02 09:05\n"
            "T2,2026-03-02 08:00,Customer,Customer,Late,2026-03-02 09:00\n"
        ),
        group_by="ticket",
    )
    assert got.texts[0] == "Customer: It is broken\nAgent: Try a reset\nCustomer: Thanks"
    assert got.said('in the order of "When"')


def test_a_recipient_is_no_speaker_and_a_due_date_no_time(file, read):
    table = "ticket,To,SLA due,text\nT1,agent,2026-03-03 09:00,a\nT1,customer,2026-03-02 09:00,b\n"
    assert read(file(table), group_by="ticket").text == "a\nb"


def test_a_chat_with_attachments_is_one_conversation(file, read):
    table = "sender,text,file name\ncustomer,Broken,a.jpg\nagent,Sorry,\ncustomer,Also this,b.jpg\n"
    assert len(read(file(table)).tickets) == 1


def test_rows_without_times_are_said_to_keep_their_order(file, read):
    assert read(file("ticket,text\nT1,b\nT1,a\n"), group_by="ticket").said("the file's order")


@pytest.mark.parametrize(
    "table",
    [
        "Direction,Phone,Description\nInbound,555-0101,a\nOutbound,555-0102,b\nInbound,555-0103,c\n",
        "Name,Role,Message\nA,Admin,a\nB,User,b\nC,User,c\n",
        "구분,문의내용\n회원,잊었어요\n시스템,꺼져요\n회원,탈퇴요\n",
    ],
)
def test_several_customers_are_not_one_conversation(file, read, table):
    assert len(read(file(table)).tickets) == 3
