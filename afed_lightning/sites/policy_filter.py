"""The only way out of a site: each request is held against the consent, and each answer is masked and logged."""

import hashlib
import json
from typing import Any

import numpy as np

from afed_lightning.federation.requests import Arguments, Handler, Request, Response
from afed_lightning.federation.wire import BadMessage, checked, from_bytes
from afed_lightning.privacy.secure_sum import Masker, flatten
from afed_lightning.sites.consent import Consent
from afed_lightning.sites.job import Refusal
from afed_lightning.sites.response_log import ResponseLog
from afed_lightning.sites.roster import Roster


class PolicyFilter:
    def __init__(self, site: str, roster: Roster, consent: Consent, handler: Handler, log: ResponseLog) -> None:
        self.site, self.roster, self.consent, self.handler, self.log = site, roster, consent, handler, log
        self.masker = Masker(site)
        # Consent to a new roster lets a run go on that has lost a site for good. A private job's stored answers
        # keep their noise, so they stay tied to their sites even then.
        self._scope = [consent.job.id, None if consent.job.private else roster.fingerprint]
        self._verified: dict[tuple[str, str], bytes] = {}
        self.begin_session()

    def begin_session(self) -> None:
        """Every notice will be told again. Old ones would make this site's digests differ from a newcomer's."""
        self._broadcasts: dict[str, str] = {}
        #: The latest answer. When a sum is made again without a site, the others do not train or draw noise again.
        self._latest: tuple[tuple[str, str], Response] | None = None
        #: The sum that is masked and not yet abandoned: its name, its question's digest, and its members.
        self._open: tuple[str, str, list[str]] | None = None

    def reply(self, request: dict[str, Any]) -> dict[str, Any]:
        match request["step"]:
            case "ask":
                return self._ask(checked(request, exchange=str, sum=str, question=np.uint8, members={str: {str: str}}))
            case "reveal":
                return {"seed": np.frombuffer(self.masker.reveal(self._commit()), np.uint8)}
            case "unseal":
                sealed = {
                    peer: bytes.fromhex(text) for peer, text in checked(request, sealed={str: str})["sealed"].items()
                }
                shares = self.masker.unseal(self._commit(recovering=sorted(sealed)), sealed)
                return {"shares": {peer: np.frombuffer(share, np.uint8) for peer, share in shares.items()}}
            case "end":
                self._take_notices(request)
                return {}
        raise BadMessage("The coordinator sent a request of an unknown kind.")

    def _ask(self, request: dict[str, Any]) -> dict[str, Any]:
        self._open = None
        self._take_notices(request)
        question, arguments = self._admit(request["question"])
        # The notices count as arguments: they hold the weights that a question is about.
        asked = [*self._scope, sorted(self._broadcasts.items()), hashlib.sha256(request["question"]).hexdigest()]
        digest, sites = hashlib.sha256(json.dumps(asked).encode()).hexdigest(), sorted(request["members"])
        # The work is done even if the answer stays here, so that a replayed round leaves the site as it did before.
        if self._latest is None or self._latest[0] != (request["exchange"], digest):
            self._latest = (request["exchange"], digest), self.handler.handle(question.name, arguments)
        if (earlier := self.log.summed_over.get(digest, sites)) != sites:
            self.log.write("refusal", question=question.name, digest=digest, sites=sites, answered_for=earlier)
            return {"digest": digest, "only": earlier}

        summed, apart = self.consent.divide(question, self._latest[1], self.site)
        reply: dict[str, Any] = {"digest": digest, "apart": apart}
        if summed:
            if self.site not in sites or len(sites) < self.consent.job.min_sites:
                raise Refusal(f"The coordinator asked for a sum over fewer than {self.consent.job.min_sites} sites.")
            members = {site: self._sum_key(site, signed) for site, signed in request["members"].items()}
            values, layout = flatten(summed)
            masked, sealed = self.masker.mask(values, request["sum"], digest, members)
            reply |= {
                "masked": masked,
                "layout": layout,
                "sealed": {peer: share.hex() for peer, share in sealed.items()},
            }
            self._open = request["sum"], digest, sites
        self.log.write("answer", question=question.name, digest=digest, masked=summed, apart=apart)
        return reply

    def _commit(self, **entries: Any) -> str:
        """Before helping to unmask the open sum, record that its question is now tied to these sites."""
        if self._open is None:
            raise Refusal("The coordinator asked to unmask a sum that this site has no part in.")
        name, digest, sites = self._open
        self.log.write("unmask", digest=digest, sites=sites, **entries)
        return name

    def _take_notices(self, request: dict[str, Any]) -> None:
        for content in checked(request, broadcasts=[np.uint8])["notices"]:
            broadcast, arguments = self._admit(content)
            if broadcast.fields:
                raise Refusal(f"The coordinator sent the question {broadcast.name!r} as a notice.")
            self.handler.handle(broadcast.name, arguments)
            if broadcast not in self.consent.setup:
                self._broadcasts[broadcast.name] = hashlib.sha256(content).hexdigest()

    def _admit(self, content: np.ndarray) -> tuple[Request, Arguments]:
        message = checked(from_bytes(content.tobytes()), name=str, arguments=dict)
        return self.consent.admit(message["name"], message["arguments"]), message["arguments"]

    def _sum_key(self, site: str, signed: dict[str, str]) -> bytes:
        known = site, signed.get("key", "")
        if known not in self._verified:
            self._verified[known] = self.roster.sum_key(site, self.consent.job.id, signed)
        return self._verified[known]
