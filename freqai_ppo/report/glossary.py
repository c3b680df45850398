"""The words that the page explains. The manual's glossary begins each entry with the same text."""

from freqai_ppo.evaluation.performance import TREND_DAYS

GLOSSARY = {
    "agent": "The network that chooses flat, long or short on each candle.",
    "vote": "The weighted mean of the voters' sides, which then decides in the agent's place.",
    "window": "The dates that one agent learns from and is validated on. It then decides on the "
    "candles after them.",
    "paper trades": "What your signals would have made, with your slots, stakes, ROI table and "
    "trailing stop, had the agents always been allowed to trade.",
    "gate": "It lets the agents trade while their track record scores well. Where trade_when names "
    "a verdict, that is the gate.",
    "evidence": "How much likelier the track record is with an edge than with none. Luck "
    "reaches 20 at most one time in 20, however often one looks.",
    "trial": "Each backtest of these dates with other agents, exits, stakes or filters. Each is "
    "another chance for luck.",
    "verdict": "Whether an agent beat luck on the last rows before it traded: edge, promising "
    "or no edge.",
    "luck": "What the best of a training's checkpoints would make if each candle were a coin toss.",
    "p": "How often luck alone does as well. The smaller, the better.",
    "Sharpe ratio": "Return over risk, for a year. Real edges have 1 or 2.",
    "drawdown": "The deepest fall from a peak, as a share of it.",
    "net exposure": "The longs less the shorts, at their entry prices, as a share of the wallet.",
    "holding": "The slots' stakes, spread over all pairs and kept throughout, at no cost.",
    "trend rule": f"Each day, the side that the price has moved to over {TREND_DAYS} days.",
    "reliance": "The share of an agent's decisions that change when a feature is moved in time.",
    "value": "The log return that an agent loses when a feature is moved in time.",
    "screen": "Each feature's own relation to later returns, measured with no agent.",
    "informative": "The screen finds a relation that luck does not explain.",
    "noise": "The screen cannot tell it from luck. It may still work with another feature.",
    "break-even fee": "The fee for each order at which nothing would be left.",
    "push": "A feature's part in a decision, against having its usual reading.",
}
