from tests.fixtures.endpoints import completion
from tests.fixtures.labs import launch, work


def test_the_pages_say_which_setting_a_reasoning_model_needs(mock, client, sqlite_database):
    model = {"kind": "endpoint", "name": "mock"}
    for reply, is_cut_off in [(completion(None, "length"), True), (completion("1"), False)]:
        mock.reply = lambda _, reply=reply: reply
        run_id = launch(sqlite_database, model=model, n=2)
        work(sqlite_database)
        for path in (f"/runs/{run_id}", f"/runs/{run_id}/items/1"):
            page = client.get(path).raise_for_status().text
            assert ("Raise the model's <code>max_new_tokens</code>" in page) == is_cut_off
