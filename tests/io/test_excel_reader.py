import openpyxl
import pandas as pd
import pytest
import xlsxwriter

from lightning_rbm import InputError, RBMDataModule


def source(path, **options):
    return RBMDataModule(path, **options).source


def columns(path, **options):
    table = source(path, **options).table
    cells = {name: table.as_given(name).astype(object) for name in table.names}
    return {name: column.where(column.notna(), None).tolist() for name, column in cells.items()}


@pytest.fixture
def saved(tmp_path):
    def saved(rows, merged=()):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        for cells in merged:
            book.active.merge_cells(cells)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return saved


def test_a_spreadsheet_with_a_title_and_a_sheet_of_notes(shop, tmp_path):
    with pd.ExcelWriter(tmp_path / "shop.xlsx", engine="openpyxl") as book:
        pd.DataFrame({"About": ["Exported", "by hand"]}).to_excel(book, sheet_name="Notes")
        shop.to_excel(book, sheet_name="Customers", index=False, startrow=2, startcol=1)
        book.sheets["Customers"]["B1"] = "Our customers"
    assert source(tmp_path / "shop.xlsx").fingerprint == source(shop).fingerprint


def test_of_two_sheets_one_must_be_named(shop, tmp_path):
    with pd.ExcelWriter(tmp_path / "shop.xlsx") as book:
        shop[:9].to_excel(book, sheet_name="Old", index=False)
        shop.to_excel(book, sheet_name="New", index=False)
    with pytest.raises(InputError, match=r"'Old', 'New'.*`sheet`"):
        source(tmp_path / "shop.xlsx")
    assert len(source(tmp_path / "shop.xlsx", sheet="New").table) == len(shop)


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_by_name(shop, tmp_path, state):
    with pd.ExcelWriter(path := tmp_path / "shop.xlsx", engine="openpyxl") as book:
        shop[:3].to_excel(book, sheet_name="Shown", index=False)
        shop.to_excel(book, sheet_name="Lookup", index=False)
        book.sheets["Lookup"].sheet_state = state
    assert (source(path).n_rows, source(path, sheet="Lookup").n_rows) == (3, len(shop))


def test_a_merged_cell_holds_its_value_in_every_row_and_column(saved):
    rows = [
        ["Yields of 2024"],
        ["site", "may", "june"],
        ["north", 1, 2],
        [None, 3],
        ["south", 5, 6],
        [None, None, 8],
    ]
    assert columns(saved(rows, ["A1:C1", "A3:A4", "B4:C4", "A5:A6"])) == {
        "site": ["north", "north", "south", "south"],
        "may": [1, 3, 5, None],
        "june": [2, 3, 6, 8],
    }


def test_cells_that_are_merged_for_their_looks_add_no_rows_or_columns(saved):
    rows = [["name", None, "n"], [], ["ann", None, 1], ["bo", None, 2]]
    merged = ["A1:B2", "C1:C2", "A3:B3", "A4:B4", "E9:F12"]
    assert columns(saved(rows, merged)) == {"name": ["ann", "bo"], "n": [1, 2]}


def test_a_formula_without_a_result_is_refused_unless_its_row_is_skipped(saved):
    path = saved([["a", "b"], [1, 2], [3, 4], ["=SUM(A2:A3)", "=SUM(B2:B3)"]])
    with pytest.raises(InputError, match="'A4', 'B4' have never been calculated"):
        source(path)
    assert columns(path, skip_lines=4) == {"a": [1, 3], "b": [2, 4]}


def test_a_stored_result_is_read_but_not_the_zero_that_stands_in_for_one(tmp_path):
    def saved(*results):
        with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write_column("A1", ["a", 0, 3])
            sheet.write("B1", "twice")
            for row, result in enumerate(results, 1):
                sheet.write_formula(row, 1, f"=2*A{row + 1}", None, result)
        return tmp_path / "book.xlsx"

    assert columns(saved(0, 6))["twice"] == [0, 6]
    with pytest.raises(InputError, match="'B2', 'B3' have never been calculated"):
        source(saved(0, 0))
