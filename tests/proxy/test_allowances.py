import asyncio

import pytest

from quietus.proxy.allowances import FOR_A_NEWCOMER, FOR_A_WRITER, Allowances
from quietus.proxy.refusals import Refusal


async def no_reads():
    return False


async def refuse(allowances, times, **headers):
    for n in range(times):
        (await allowances.admit({**headers, "idempotency-key": str(n)}, no_reads)).refused(1)


def test_an_accepted_write_renews_an_allowance_and_a_revoked_key_uses_it_up():
    async def scenario():
        allowances = Allowances()
        for _ in range(3):
            allowances.accepted(await allowances.admit({"authorization": "app"}, no_reads))
            await refuse(allowances, FOR_A_WRITER - 1, authorization="app")
        with pytest.raises(Refusal):
            await refuse(allowances, 100, authorization="app")

    asyncio.run(scenario())


def test_only_one_write_starts_on_the_last_of_an_allowance():
    async def scenario():
        allowances = Allowances()
        await refuse(allowances, FOR_A_NEWCOMER - 1)
        await allowances.admit({}, no_reads)
        with pytest.raises(Refusal):
            await allowances.admit({}, no_reads)

    asyncio.run(scenario())
