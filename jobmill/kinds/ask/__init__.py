"""The ask job: counts the tickets that fit a question, from the model's verdicts on a sample."""

from jobmill.schemas.kinds import Kind

KIND = Kind(
    "ask",
    f"{__name__}.handler:handle",
    input=f"{__name__}.shapes:Question",
    options=f"{__name__}.shapes:Asked",
    falls_back=False,  # A sample stands for the rest only if one judge reads it all.
    searchable=False,
    columns=("id", "status", "summary", "error"),
    view=f"{__name__}.operations:AskView",
    operations=f"{__name__}.operations",
    commands={
        "ask": (f"{__name__}.command:ask", "Count the tickets that fit a question, and say why."),
        "questions": (f"{__name__}.operations:ListQuestions", "List what has been asked."),
    },
    exports={
        "Answer": f"{__name__}.shapes",
        "AsyncInquiry": f"{__name__}.operations",
        "Inquiry": f"{__name__}.operations",
    },
)
