import pytest
from sqlalchemy import make_url

from lightning_rbm import InputError
from lightning_rbm.tracking.location import tracking_uri, without_passwords


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("https://me:top@secret@host:5000", "https://me:***@host:5000"),
        ("https://me:top/secret@host", "https://me:***@host"),
        ("postgresql://me:top/secret@host/db", "postgresql://me:***@host/db"),
        ("postgresql://me:top secret@host/db", "postgresql://me:***@host/db"),
        ("postgresql://me@server:secret@host/db", "postgresql://me@server:***@host/db"),
        ("mysql://host/db?Password=top secret&ssl=1", "mysql://host/db?Password=***&ssl=1"),
        ("mssql+pyodbc:///?odbc_connect=PWD%3Dsecret", "mssql+pyodbc:///?odbc_connect=PWD%3D***"),
        ("http://host:5000/mlflow", "http://host:5000/mlflow"),
    ],
)
def test_a_password_is_hidden_however_it_is_written(uri, shown):
    message = "{} cannot be opened for models:/m@best"
    assert without_passwords(message.format(tracking_uri(uri))) == message.format(shown)


def test_a_password_with_a_space_still_reaches_the_database():
    assert make_url(tracking_uri("postgresql://me:top secret@host/db")).password == "top secret"


def test_an_at_sign_in_a_databases_password_is_refused_without_showing_it():
    with pytest.raises(InputError, match="Write it as %40") as refusal:
        tracking_uri("postgresql://me:top@secret@host/db")
    assert "secret" not in str(refusal.value)
