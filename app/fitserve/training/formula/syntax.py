"""Parses a formula into a tree, with R's precedence. It accepts more than we support, so that refusals can name it."""

from functools import cache

from lark import Lark, Token, Tree, UnexpectedInput

from fitserve.wording import quoted

Node = Tree[Token] | Token

_GRAMMAR = r"""
    formula: expression "~" expression
    ?expression: sum | sum BAR sum -> operation
    ?sum: product (SIGN product)*
    ?product: crossing ((STAR | OTHER_OPERATOR) crossing)*
    ?crossing: signed (COLON signed)*
    ?signed: power | SIGN signed
    ?power: atom (CARET atom)?
    ?atom: NAME | QUOTED_NAME | NUMBER | STRING | call | "(" expression ")"
    call: [NAME "::"] NAME "(" (argument ("," argument)*)? ")"
    argument: [NAME "="] expression

    NAME: /(?!\.\d)(?:[^\W\d]|\.)[\w.]*/
    QUOTED_NAME: /`[^`]+`/
    NUMBER: /(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?/
    STRING: /"[^"]*"|'[^']*'/
    SIGN: "+" | "-"
    STAR: "*"
    COLON: ":"
    CARET: "^" | "**"
    BAR: /\|\|?/
    OTHER_OPERATOR: "/" | /%[^%]*%/
    %ignore /\s+/
"""


def parsed(formula: str) -> tuple[Node, Node]:
    """Gives the two sides."""
    try:
        left, right = _parser().parse(formula).children
    except UnexpectedInput as error:
        raise ValueError(_fault(formula, error)) from None
    return left, right


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, start="formula", parser="lalr")


def _fault(formula: str, error: UnexpectedInput) -> str:
    token = getattr(error, "token", None)
    if token is not None and token.type == "$END":
        return "the formula ends too soon; it needs a target, then ~, then its terms"
    place = error.pos_in_stream or 0
    advice = "; put a name with spaces in backticks, and in a URL write + as %2B" * formula[:place].endswith(" ")
    return f"the formula cannot be read from {quoted(formula[place : place + 20])}, at character {place + 1}{advice}"
