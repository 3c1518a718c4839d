"""Reads a world's next-token probabilities from the log-probabilities that a server lists.

A token belongs to the world, and a piece to the server's tokenizer. The server lists only its k
likeliest pieces, so the result is a lower and an upper bound for each token.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from evaluation.diagnostics.sequences.top_k import TokenBounds
from evaluation.models import token_text
from simulators.kinds import UserError
from simulators.token_worlds import TokenSequence, TokenWorld
from simulators.worlds import Json
from workers.endpoint import EndpointModel, NoCompletion

_CHAT_INSTRUCTION = "Continue the sequence. Reply with its next token and nothing else.\n\n"
_NOT_KNOWN = -9999  # what OpenAI and vLLM send in place of a log-probability
_ROUNDING = 1e-6
_LARGEST_TOTAL = 1.02
# Some servers give pieces as their tokenizer stores them.
_STORED_SPACES = str.maketrans("Ġ▁Ċ", "  \n")


@dataclass(frozen=True)
class _Listing:
    """The likeliest pieces after one text."""

    pieces: dict[str, float]
    cut_off: float
    """No unlisted piece is likelier than this."""
    rest: float
    """The probability of all unlisted pieces together."""
    fragments: float
    """The probability of the listed pieces that hold only some of a character's bytes."""

    @classmethod
    def of(cls, reply: Mapping[str, Json]) -> "_Listing":
        pieces: dict[str, float] = {}
        for piece, log_probability in reply["top"]:
            text = piece.translate(_STORED_SPACES)
            pieces[text] = pieces.get(text, 0) + math.exp(log_probability)
        rest = max(1 - sum(pieces.values()), 0) + _ROUNDING
        # The sampled piece may be listed whatever its rank, so it says nothing about the others.
        ranked = [math.exp(value) for piece, value in reply["top"] if piece != reply["sampled"]]
        fragments = (p for text, p in pieces.items() if _is_fragment(text))
        return cls(pieces, min([rest, *ranked]), rest, sum(fragments))

    def listed_starts(self, text: str) -> list[str]:
        """Returns the listed pieces with which the text begins, the shortest first."""
        return [text[:end] for end in range(1, len(text) + 1) if text[:end] in self.pieces]

    def hidden(self, text: str, candidates: int) -> float:
        """Returns the most that so many unlisted pieces can add to the text's probability."""
        return min(self.rest, candidates * self.cut_off) + self.fragments * (not text.isascii())


def _is_fragment(piece: str) -> bool:
    return not piece or piece.startswith(("bytes:", "\\x", "<0x")) or "\ufffd" in piece


class TopTokensModel(EndpointModel):
    """An endpoint that also lists its likeliest pieces. It implements `ListsTopTokens`."""

    def provenance(self) -> dict[str, Json]:
        facts = super().provenance()
        if any("top" in reply for reply in self._replies.values()):
            facts |= {"top_logprobs": self._spec.top_logprobs, "api": self._server.api}
        return facts

    def token_bounds(
        self, world: TokenWorld, prefixes: Sequence[TokenSequence]
    ) -> list[TokenBounds]:
        is_chat = self._server.api == "chat"
        spelled = token_text.spelled_for_server(world.vocabulary(), chat=is_chat)
        texts = self._texts(world, prefixes)
        distinct = list(dict.fromkeys(texts))
        if is_chat:
            bounds = [_from_first_piece(listing, spelled) for listing in self._listings(distinct)]
        else:
            bounds = self._piece_by_piece(distinct, spelled)
        by_text = dict(zip(distinct, bounds, strict=True))
        return [by_text[text] for text in texts]

    def _texts(self, world: TokenWorld, prefixes: Sequence[TokenSequence]) -> list[str]:
        vocabulary = world.vocabulary()
        spelled = token_text.spelled_for_server(vocabulary, chat=self._server.api == "chat")
        opening = token_text.opening(vocabulary)
        return [opening + "".join(spelled[token] for token in prefix) for prefix in prefixes]

    def _piece_by_piece(self, texts: Sequence[str], spelled: Sequence[str]) -> list[TokenBounds]:
        """Follows the longest listed piece of each token, and asks again until it is spelled."""
        low, hidden = np.zeros((2, len(texts), len(spelled)))
        slack = np.zeros(len(texts))
        # For each text and stem: the stem's probability, and the tokens that begin with it.
        stems = {(row, ""): (1.0, list(range(len(spelled)))) for row in range(len(texts))}
        while stems:
            listings = self._listings([texts[row] + stem for row, stem in stems])
            longer: dict[tuple[int, str], tuple[float, list[int]]] = {}
            for ((row, stem), (weight, tokens)), listing in zip(
                stems.items(), listings, strict=True
            ):
                slack[row] += weight * (listing.rest + listing.fragments)
                for token in tokens:
                    missing = spelled[token][len(stem) :]
                    if missing in listing.pieces:
                        low[row, token] = weight * listing.pieces[missing]
                        continue
                    piece = max(listing.listed_starts(missing), key=len, default="")
                    hidden[row, token] += weight * listing.hidden(
                        missing, len(missing) - len(piece)
                    )
                    if piece:
                        followed = weight * listing.pieces[piece], list[int]()
                        longer.setdefault((row, stem + piece), followed)[1].append(token)
            stems = longer
        return list(map(TokenBounds, low, low + hidden, slack.tolist()))

    def _listings(self, texts: Sequence[str]) -> list[_Listing]:
        return list(map(_Listing.of, self.fetch(list(map(self._listing_request, texts)))))

    def _listing_request(self, text: str) -> dict[str, Json]:
        server, count = self._server, self._spec.top_logprobs
        request: dict[str, Json] = {"model": server.model} | server.options
        request[server.token_limit_field] = 1
        # Some servers report probabilities after these are applied, and 1 leaves them unchanged.
        request |= {
            name: 1 for name in ("temperature", "top_p") if request.get(name, 1) is not None
        }
        if server.api == "chat":
            turn = {"role": "user", "content": _CHAT_INSTRUCTION + text}
            request |= {"messages": [turn], "logprobs": True, "top_logprobs": count}
        else:
            request |= {"prompt": text, "logprobs": count}
        return {name: value for name, value in request.items() if value is not None}

    def _to_store(
        self, request: Mapping[str, Json], response: Mapping[str, Json]
    ) -> dict[str, Json]:
        reply = super()._to_store(request, response)
        if request.get(self._server.token_limit_field) != 1 or not request.get("logprobs"):
            return reply
        sampled, top = _top_pieces(response["choices"][0].get("logprobs") or {})
        if not top and not reply["text"] and not reply["cut_off"]:
            raise NoCompletion("an empty reply without log-probabilities")
        if not top:
            problem = "no log-probabilities, though its top_logprobs setting says that it does"
        elif any(piece.startswith("token_id:") for piece, _ in top):
            problem = "token ids in place of text with its log-probabilities"
        elif not sum(math.exp(min(value, 1)) for _, value in top) <= _LARGEST_TOTAL:
            problem = "log-probabilities whose probabilities add up to more than 1"
        else:
            return reply | {"cut_off": False, "sampled": sampled, "top": top}
        raise UserError(f"The endpoint {self._spec.name} returns {problem}.")


def _top_pieces(logprobs: Mapping[str, Json]) -> tuple[str, list[tuple[str, float]]]:
    """Returns the first sampled piece, and the pieces listed there with their log-probabilities."""
    if content := logprobs.get("content"):  # the chat API's format
        sampled, entries = content[0].get("token"), content[0].get("top_logprobs") or []
        top = [(entry["token"], entry["logprob"]) for entry in entries]
    else:
        sampled = (logprobs.get("tokens") or [""])[0]
        top = list(((logprobs.get("top_logprobs") or [{}])[0] or {}).items())
    known = ((piece, value) for piece, value in top if value is not None)
    return str(sampled), [(str(p), float(value)) for p, value in known if not value <= _NOT_KNOWN]


def _from_first_piece(listing: _Listing, spelled: Sequence[str]) -> TokenBounds:
    """Bounds each token by the first piece of a chat reply, with or without a leading space.

    A reply cannot be made to begin with a given piece, so a piece that only starts a token counts
    towards its upper bound.
    """
    low, hidden = np.zeros((2, len(spelled)))
    starts: set[str] = set()
    for token, spaced in enumerate(spelled):
        for text in (spaced, spaced[1:]):
            if text in listing.pieces:
                low[token] += listing.pieces[text]
                continue
            listed = listing.listed_starts(text)
            starts.update(listed)
            hidden[token] += listing.hidden(text, len(text) - len(listed))
            hidden[token] += sum(listing.pieces[piece] for piece in listed)
    slack = listing.rest + listing.fragments + sum(listing.pieces[p] for p in sorted(starts))
    return TokenBounds(low, low + np.minimum(hidden, slack), slack)
