"""Price files as people and spreadsheets save them."""

import pytest

from factbus.errors import InvalidError
from factbus.features.prices.api import TenantPrice
from factbus.features.prices.files import read_price_file

HEADER = "provider,model,since,input_usd,output_usd,discount_percent\n"
PRICES = [
    TenantPrice(provider="vllm", model="3.10", since="2026-08-01", input_usd=0.25, output_usd=1.5),
    TenantPrice(provider="openai", model="*", discount_percent=12.5),
]


def read(tmp_path, data, name="prices.csv"):
    (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return read_price_file(tmp_path / name)


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "vllm,3.10,2026-08-01,0.25,1.5,\nopenai,*,,,,12.5",
        "\ufeffOur prices;;\r\n\r\nProvider;Model;Since;Input (USD);Output USD;Discount %;Notes\r\n"
        "vllm;3.10;2026/8/1;0,25;1,50 $;;ours\r\n;;;;;;\r\nopenai;*;;;;12,5%;\r\n",
        HEADER.replace(",", "\t")
        + '"vllm"\t3.10\u00a0\t2026-08-01 00:00:00\t$0.25\t1.5E0\t\nopenai\t*\t\t\t\t12.5\t\n',
    ],
)
def test_a_spreadsheets_csv_gives_the_same_prices(tmp_path, text):
    assert read(tmp_path, text) == PRICES


def test_yaml_keeps_names_as_they_were_typed(tmp_path):
    text = """prices:
      - {provider: vllm, model: 3.10, since: 2026-08-01, input_usd: 0.25, output_usd: 1.5}
      - {provider: openai, model: "*", discount_percent: 12.5}"""
    assert read(tmp_path, text, "prices.yaml") == PRICES


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (HEADER.encode("utf-16"), "not UTF-8"),
        (HEADER, "has no prices"),
        ("a,b\n1,2", "no header row"),
        (HEADER + "a,b,01/02/2026,1,1,", "Line 2 has a since"),
        (HEADER + 'a,b,,"1,250",1,', "thousands or a decimal"),
        (HEADER + "a,b,,€1,1,", "not a plain amount"),
        (HEADER + "a,b,,1,,", "needs input_usd and output_usd"),
        (HEADER + "a,b,,1,1,5", "both rates and discount_percent"),
        (HEADER + "a,b,,0,25,1,5,", "column with no name"),
        (HEADER + "a,b,,,,120", "discount_percent"),
        (HEADER + "a,b\u00a0*,,,,1", "unusual space"),
        (HEADER + "a,b,,,,1\nA,b,,,,2", "Line 3 repeats"),
        ("provider,model,input_eur\na,b,1", "input_eur"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(tmp_path, data, cause):
    with pytest.raises(InvalidError, match=cause):
        read(tmp_path, data)
