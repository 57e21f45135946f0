"""Each kind's fit, predict and score through each interface, and the fits of hard shapes, beside the fastest peer."""

import math
from functools import partial

import orjson

from cases import CASES, KINDS, SHAPES, accuracy
from formats import JSON
from harness import Memory, best_of
from results import Row
from sides import both_sides, prepared

SENT = "Parquet", "Client", "CSV", "JSON"
SMALL_ROWS, PROBE_ROWS = 500, 2000
SLOW_SECONDS = 4  # A slower peer is timed on the stored file alone, which spares it the transfer.


class Duel:
    """One table, stored for both sides, with the settings that give the same answer soonest."""

    def __init__(self, ours, theirs, name, train, probe):
        self.ours, self.theirs, self.name, self.case, self.train = ours, theirs, name, CASES[name], train
        self._probe, self._y = probe.drop_columns("y"), probe["y"].to_numpy()
        self.fields = {"target": "y", "estimator": self.case.estimator, "wait": 1800} | self.case.request
        self._dataset, self._path = ours.upload(train)

    def fit_ours(self):
        reply = orjson.loads(self.ours.send("fit", JSON, b"", self.fields | {"dataset": self._dataset}))
        assert reply["result"]["fit"]["converged"] or self.case.is_network

    def fit_theirs(self, peer, tol):
        """Its own time, and the fields that repeat the fit."""
        fields = {"case": self.name, "peer": peer, "tol": tol}
        return float(self.theirs.send("fit", JSON, b"", fields | {"path": str(self._path)})), fields

    def agree(self):
        return self.case.same(self.ours.outputs(self._probe), self.theirs.outputs(self._probe), self._y)

    def fastest_peer(self):
        """Each peer gets the loosest tolerance that reaches our answer. Gives the best time and its fields."""
        best = math.inf, None
        for peer in self.case.peers:
            if peer == "skglm":  # Its first call compiles it.
                self.fit_theirs(peer, 1e-3)
            for tol in (10.0**-digits for digits in range(3, 11)):
                seconds, fields = self.fit_theirs(peer, tol)
                if seconds > 1.5 * best[0] + 0.05:
                    break
                if self.agree():
                    again = (
                        []
                        if seconds > SLOW_SECONDS
                        else [best_of(partial(self.fit_theirs, peer, tol), own_time, min(10 * seconds, 3))[0]]
                    )
                    best = min(best, (min([seconds, *again]), fields), key=lambda found: found[0])
                    break
        assert best[1], "no peer gave the same answer"
        return best

    def enough_epochs(self):
        """Sets the epochs of the shortest whole fit that is as accurate as the peer."""
        for epochs in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64):
            self.fields["estimator"] = self.case.estimator | {"epochs": epochs}
            self.fit_ours()
            if self.agree():
                break
        ours, theirs = (accuracy(side.outputs(self._probe), self._y) for side in (self.ours, self.theirs))
        return f"accuracy {ours:.3f} at epoch {epochs}, against {theirs:.3f}"


def own_time(work):
    return work()


def fit_row(duel, title, interfaces):
    row = Row(title)
    if duel.case.is_network:
        memory = Memory(duel.theirs.process)
        stored, fields = duel.fit_theirs(next(iter(duel.case.peers)), 0)
        row.notes = duel.enough_epochs()
        memories = Memory(duel.ours.process), memory
    else:
        memory = Memory(duel.ours.process)
        duel.fit_ours()
        stored, fields = duel.fastest_peer()
        memories = memory, Memory(duel.theirs.process)
        duel.fit_theirs(fields["peer"], fields["tol"])
    row.peer, agreed = fields["peer"], duel.agree()
    row.timed("Stored", best_of(duel.fit_ours, seconds=2)[0], stored)
    for interface in interfaces:
        data = prepared(duel.train, interface)
        ours = best_of(partial(duel.ours.call, "fit", interface, data, duel.fields))[0]
        theirs = (
            stored if stored > SLOW_SECONDS else best_of(partial(duel.theirs.call, "fit", interface, data, fields))[0]
        )
        assert duel.agree() or not agreed, (title, interface)
        row.timed(interface, ours, theirs)
    row.memory = tuple(memory.rise() for memory in memories)
    return row


def use_row(duel, title, route, table, peer):
    """Predict or score, with the models that the duel left."""
    row, sides = Row(title, peer), (duel.ours, duel.theirs)
    expected = [side.outputs(table.drop_columns("y")) for side in sides]
    memories = [Memory(side.process) for side in sides]
    for interface in SENT:
        data = prepared(table if route == "score" else table.drop_columns("y"), interface)
        times, replies = zip(*(best_of(partial(side.call, route, interface, data)) for side in sides), strict=True)
        for side, reply, outputs in zip(sides, replies, expected, strict=True):
            require_answer(side.answer(route, interface, reply), outputs, table["y"].to_numpy())
        row.timed(interface, *times)
    row.memory = tuple(memory.rise() for memory in memories)
    return row


def require_answer(answer, outputs, y):
    """The duel has held the two models to each other; this holds each reply to its model."""
    if not isinstance(answer, dict):
        assert (answer == outputs).all() if outputs.dtype == object else abs(answer - outputs).max() < 1e-5
    elif "r2" in answer:
        assert abs(answer["r2"] - 1 + ((y - outputs) ** 2).mean() / y.var()) < 1e-6
    else:
        assert abs(answer.get("accuracy", answer.get("exact_match")) - accuracy(outputs, y)) < 2 / len(y)


def kind_rows(kind):
    case = KINDS[kind]
    held = min(case.rows, PROBE_ROWS) if case.is_network else case.rows
    table = case.table(case.rows + held)
    train, test = table.slice(0, case.rows), table.slice(case.rows)
    with both_sides() as sides:
        for rows in (SMALL_ROWS, case.rows):
            duel = Duel(*sides, kind, train.slice(0, rows), test.slice(0, PROBE_ROWS))
            yield (fitted := fit_row(duel, f"{kind}: fit {rows:,} rows", SENT))
        for route, rows in (("predict", 1), ("predict", held), ("score", SMALL_ROWS), ("score", held)):
            title = f"{kind}: {route} {rows:,} row{'s' * (rows > 1)}"
            yield use_row(duel, title, route, test.slice(0, rows), fitted.peer)


def shape_rows(name):
    case = SHAPES[name]
    train = case.table(case.rows)
    probe = train.slice(0, PROBE_ROWS)
    with both_sides() as sides:
        tenth = Duel(*sides, name, train.slice(0, case.rows // 10), probe)
        small, seconds = Memory(tenth.ours.process), best_of(tenth.fit_ours)[0]
        rise, duel = small.rise(), Duel(*sides, name, train, probe)
        row = fit_row(duel, name, ())
        row.notes = f"a tenth of the rows: {seconds * 1e3:,.0f} ms, {rise / 1e6:,.0f} MB"
        yield row


ROWS = dict.fromkeys(KINDS, kind_rows) | dict.fromkeys(SHAPES, shape_rows)
