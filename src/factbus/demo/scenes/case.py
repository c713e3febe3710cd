"""An investigator finds the refund, holds its run, and makes a case file."""

from factbus.demo.stage import Stage


def play(stage: Stage) -> None:
    http = stage.owner.http
    [found] = http.get("/v1/search", q="5520", kind="effect")["items"]
    stage.tell(f"A search for 5520 finds {found['title']}, and the run that made it.")
    http.post("/v1/privacy/holds", {"name": "refund-RF-5520", "execution": found["execution_id"]})
    stage.tell("A hold now keeps that run, and the input that was approved, from erasure and retention.")
    stage.run("report", "case", "--effect", found["id"])
