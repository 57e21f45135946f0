"""Multiplies the right side of a formula out into its terms."""

from lark import Token

from fitserve.training.formula.syntax import Node
from fitserve.training.formula.variables import Variable, function_of, number_of, variable_of
from fitserve.wording import quoted

Term = frozenset[Variable]
Terms = dict[Term, None]  # An ordered set.

_MAX_CROSSINGS = 20_000  # Pairs of terms. A few characters can ask for billions.
_MAX_POWER = 5
_ADVICE = {"|": 'for a random intercept, give the column "shrink": true in types', "/": "use a * b"}


class Expansion:
    def __init__(self, right: Node) -> None:
        self.has_intercept, self.has_dot = True, False
        self.removed: list[Variable] = []  # The plain columns that are taken away from the dot.
        self.variables: dict[Variable, None] = {}  # In the order of their first mention.
        self._crossings = 0
        self.terms = self._sum(right, is_whole_side=True)

    def _sum(self, node: Node, is_whole_side: bool = False) -> Terms:
        parts = ["+", *node.children] if not isinstance(node, Token) and node.data == "sum" else ["+", node]
        terms: Terms = {}
        for sign, part in zip(parts[::2], parts[1::2], strict=True):
            assert not isinstance(part, str) or isinstance(part, Token)
            while not isinstance(part, Token) and part.data == "signed":
                sign, part = "+" if sign == part.children[0] else "-", part.children[1]
            if is_whole_side and part in ("0", "1"):
                self.has_intercept = (part == "1") == (sign == "+")
            elif is_whole_side and (sign, part) == ("+", "."):
                self.has_dot, self.removed = True, []
            elif sign == "+":
                terms |= self._terms(part)
            else:
                for term in self._terms(part):
                    terms.pop(term, None)
                    self.removed += [each for each in term if len(term) == 1 and each == Variable(each.column)]
        return terms

    def _terms(self, node: Node) -> Terms:
        if node == ".":
            raise ValueError("a dot stands only by itself, as in y ~ . - id; in an interaction, name the columns")
        if isinstance(node, Token) or function_of(node):
            self.variables[variable := variable_of(node)] = None
            return {frozenset([variable]): None}
        if node.data == "sum":
            return self._sum(node)
        if node.data == "signed":
            raise ValueError("a sign cannot follow * or :")
        terms = self._terms(node.children[0]) if node.data != "operation" else {}
        for operator, operand in zip(node.children[1::2], node.children[2::2], strict=True):
            terms = self._combined(terms, str(operator), operand)
        return terms

    def _combined(self, left: Terms, operator: str, operand: Node) -> Terms:
        if operator in ("^", "**"):
            if (power := number_of(operand)) not in range(1, _MAX_POWER + 1) or len(left) == 1:
                raise ValueError(f"^ crosses a sum of terms, up to {_MAX_POWER} at a time; for a curve, use ns(x, 4)")
            terms = left
            for _ in range(1, int(power)):
                terms = terms | self._crossed(terms, left)
            return terms
        if operator not in ("*", ":"):
            raise ValueError(
                f"the operator {quoted(operator)} is not supported; {_ADVICE.get(operator[0], _ADVICE['/'])}"
            )
        crossed = self._crossed(left, right := self._terms(operand))
        return crossed if operator == ":" else left | right | crossed

    def _crossed(self, left: Terms, right: Terms) -> Terms:
        self._crossings += len(left) * len(right)
        if self._crossings > _MAX_CROSSINGS:
            raise ValueError("the formula multiplies out into too many interactions")
        return {one | other: None for one in left for other in right}
