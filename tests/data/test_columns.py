import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from freqai_ppo.config.keys import RLConfig
from freqai_ppo.data.checks import check_features
from freqai_ppo.data.columns import Naming
from freqai_ppo.data.groups import Features, by_correlation, grouping, select
from freqai_ppo.errors import UserError

BTC = "BTC/USDT:USDT"
ETH = "ETH/USDT:USDT"
SOL = "SOL/USDT:USDT"
NAMING = Naming([ETH], ["5m", "1h"], [10, 20], [BTC, SOL])
NAMES = [
    "%-rsi-period_10_BTC/USDTUSDT_5m",
    "%-rsi-period_20_shift-1_ETH/USDTUSDT_1h",
    "%-ema_gen_BTC/USDTUSDT_5m",
    "%-hour",
]


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("%-rsi-period_10_shift-2_ETH/USDTUSDT_1h", ("rsi", ETH, "1h", 10, 2)),
        ("%-macd_12_26_gen_BTC/USDTUSDT_5m", ("macd_12_26", "own", "5m", None, 0)),
        ("%-cci_10_10_BTC/USDTUSDT_5m", ("cci", "own", "5m", 10, 0)),
        ("%-ema110_10_BTC/USDTUSDT_5m", ("ema110", "own", "5m", 10, 0)),
        ("%-BTC/USDTUSDTmom-period_10_10_BTC/USDTUSDT_5m", ("mom", "own", "5m", 10, 0)),
        ("%-ret_shift-1_gen_shift-1_BTC/USDTUSDT_5m", ("ret_shift-1", "own", "5m", None, 1)),
        ("%-trend_gen_gen_BTC/USDTUSDT_1h", ("trend_gen", "own", "1h", None, 0)),
        ("%-return_1h", ("return_1h", None, None, None, None)),
        ("%%-shown-period_20_BTC/USDTUSDT_1h", ("shown", "own", "1h", 20, 0)),
        ("%volume z", ("volume z", None, None, None, None)),
        ("bb_%b_10_BTC/USDTUSDT_5m", ("bb_%b", "own", "5m", 10, 0)),
    ],
)
def test_freqais_names_are_read_from_the_right(name, parts):
    column = NAMING.parse(name, BTC)
    assert (column.indicator, column.pair, column.timeframe, column.period, column.shift) == parts


def test_own_columns_of_different_pairs_share_a_key():
    keys = {NAMING.parse(f"%-a_gen_{pair.replace(':', '')}_1h", pair).key for pair in (BTC, ETH)}
    assert keys == {"%-a_gen_own_1h"}


def shared_features(templates, pairs):
    """Each pair's frame, as FreqAI names it, and the features of an agent that they share."""
    frames = {
        pair: pd.DataFrame(columns=[t.format(pair=pair.replace(":", "")) for t in templates])
        for pair in pairs
    }
    features = Features(RLConfig(), Naming(timeframes=["1h"]), shared=True)
    features.also_traded(pairs, lambda pair: tuple(frames[pair]))
    return frames, features


@pytest.mark.parametrize(
    "roles",
    [
        ["%-vs_BTC/USDTUSDT"],
        ["%-vs_BTC/USDTUSDT", "%-vs_ETH/USDTUSDT"],
        ["%-vs_BTC/USDTUSDT_gen_{pair}_1h"],
        ["%-{pair}_vs_BTC/USDTUSDT"],
        ["%-RSI{pair}", "%-{pair}rsi_gen_{pair}_1h"],
    ],
)
def test_a_name_has_the_pair_as_a_role_only_where_it_differs_from_pair_to_pair(roles):
    frames, features = shared_features(roles, [BTC, ETH, "C/USDT:USDT"])
    assert {features.names(pair, frame) for pair, frame in frames.items()} == {tuple(roles)}


# From few letters, so that one pair's name is often a part of another's
COINS = st.text("AB1_.", min_size=1, max_size=3)
PAIRS = st.builds(
    str.format,
    st.sampled_from(["{0}/{1}", "{0}/{1}:{1}"]),
    COINS,
    st.sampled_from(["USD", "USDT", "B"]),
)
TEMPLATES = [
    "%-hour",
    "%-a_gen_{pair}_1h",
    "%-b-period_10_shift-1_{pair}_1h",
    "%-RSI{pair}",
    "%-{pair}rsi_gen_{pair}_1h",
    "%-vs_{named}",
    "%-to_{named}_gen_{pair}_1h",
    "%-{pair}_over_{named}",
]


@settings(max_examples=200)
@given(
    pairs=st.lists(PAIRS, min_size=2, max_size=4, unique=True),
    templates=st.lists(st.sampled_from(TEMPLATES), min_size=1, unique=True),
    data=st.data(),
)
def test_pairs_of_any_names_fill_the_same_roles_each_from_its_own_columns(pairs, templates, data):
    def spelt(role, pair):
        return role.format(pair=pair.replace(":", ""))

    named = data.draw(st.sampled_from(pairs)).replace(":", "")
    correlated = data.draw(st.lists(st.sampled_from(pairs) | PAIRS, max_size=2, unique=True))
    roles = [template.replace("{named}", named) for template in templates]
    expanded = [role for role in roles if role.endswith("_{pair}_1h")]
    roles += [spelt(role, other) for role in expanded for other in correlated]
    frames = {
        pair: pd.DataFrame([{spelt(role, pair): spelt(role, pair) for role in roles}])
        for pair in pairs
    }
    features = Features(RLConfig(), Naming(correlated, ["1h"], [10]), shared=True)
    features.also_traded(pairs, lambda pair: tuple(frames[pair]))
    for pair, frame in frames.items():
        assert features.names(pair, frame) == tuple(sorted(roles))
        sources = features.as_known(pair, frame)[roles].iloc[0]
        assert sources.tolist() == [spelt(role, pair) for role in roles]


def test_a_pair_with_no_rows_is_passed_over_and_a_plain_name_asks_for_no_other_pair():
    frames, features = shared_features(["%-vs_BTC/USDTUSDT"], [BTC, SOL, ETH])
    frames[SOL] = pd.DataFrame()
    assert features.names(BTC, frames[BTC]) == ("%-vs_BTC/USDTUSDT",)

    frames, features = shared_features(["%-a_gen_{pair}_1h", "%-hour"], [BTC, ETH])
    del frames[ETH]
    assert features.names(BTC, frames[BTC]) == ("%-a_gen_{pair}_1h", "%-hour")


def test_columns_are_grouped_by_each_part_of_their_names():
    assert grouping([NAMING.parse(name, BTC) for name in NAMES], {"mine": ["ema", "*our"]}) == {
        "indicator": {"rsi": [0, 1], "ema": [2], "hour": [3]},
        "timeframe": {"timeframe 5m": [0, 2], "timeframe 1h": [1]},
        "period": {"period 10": [0], "period 20": [1]},
        "shift": {"shift 0": [0, 2], "shift 1": [1]},
        "pair": {"pair own": [0, 2], f"pair {ETH}": [1]},
        "pattern": {"mine": [2, 3]},
    }


@pytest.mark.parametrize(
    ("wanted", "columns"),
    [
        ("rsi", [0, 1]),
        ("period 20", [1]),
        ("%-ema_gen_own_5m", [2]),
        ("%-ema_gen_SOL/USDTUSDT_5m", []),
        ("mine", [3]),
    ],
)
def test_features_are_selected_by_the_names_that_tables_print(wanted, columns):
    selected = select("exclude_features", [wanted], NAMES, BTC, NAMING, {"mine": ["h*"]})
    assert selected == {NAMES[column] for column in columns}


def test_a_name_that_matches_nothing_is_refused():
    with pytest.raises(UserError, match=r'exclude_features has "rsii".* Did you mean rsi\?'):
        select("exclude_features", ["rsii"], NAMES, BTC, NAMING, {})


def test_columns_that_correlate_form_a_group_whatever_their_sign():
    a, b, noise = np.random.default_rng(0).standard_normal((3, 500))
    features = np.column_stack([a, b, 0.2 * noise - a, np.ones(500)])
    assert by_correlation(features, "wxyz", 0.9) == {"like w": [0, 2], "like x": [1], "like z": [3]}


def test_sound_features_pass_the_check_and_lost_rows_do_not():
    rng = np.random.default_rng(0)
    features = rng.standard_normal((500, 4))
    opens = 100 + rng.standard_normal(500).cumsum()
    columns = [NAMING.parse(name, BTC) for name in NAMES]
    assert check_features(features, opens, columns) == []
    features[::10, 3] = np.nan
    assert check_features(features, opens, columns) == [
        "10% of the rows are lost to NaN, most of all in %-hour."
    ]
