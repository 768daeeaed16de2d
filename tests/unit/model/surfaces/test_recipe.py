import pytest

from tracksense.errors import UserError
from tracksense_model.surfaces.recipe import read_recipe


def write_recipe(directory, text):
    (directory / "recipe.toml").write_text(text)
    return directory / "recipe.toml"


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("stpes = 3", "did you mean steps"),
        ("depth = 34", 'add method = "paper"'),
        ('method = "paper"\nbass = true', "only for the default method"),
        ("steps = 0", "recipe.toml:1"),
    ],
)
def test_invalid_recipe_reports_the_remedy(tmp_path, text, expected_message):
    with pytest.raises(UserError, match=expected_message):
        read_recipe(str(write_recipe(tmp_path, text)))
