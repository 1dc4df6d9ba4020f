//! One call of `decide.lua`: its arguments and its reply.

use std::sync::LazyLock;

use redis::{Cmd, ErrorKind, RedisResult, Script, ServerErrorKind, Value, aio::MultiplexedConnection};

use super::failure::Failure;
use crate::{
    algorithm::little_endian::{put, take},
    clock::FakeClock,
    grammar::Algorithm,
    observe::{self, Throttle},
    store::{
        Charge, Receipt, Settlement, Terms, Verdict,
        job::{Job, distinct_counters},
    },
};

const SOURCE: &str = include_str!("decide.lua");
static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(SOURCE));

/// Redis expires keys in real time, which must not overtake a fake clock that stands still.
const LEAST_TTL_MS_WITH_FAKE_CLOCK: u64 = 3_600_000;

/// Runs the jobs, in order, and returns the verdicts of all their charges.
pub(super) async fn run(
    connection: &mut MultiplexedConnection,
    jobs: &[Job<Failure>],
    clock: Option<&FakeClock>,
    is_redirected: bool,
    corruption_log: &Throttle,
) -> RedisResult<Vec<Verdict>> {
    let (counters, indexes) = distinct_counters(jobs);
    let input = encode(jobs, &indexes, counters.len(), clock);
    // The script works out these keys itself, but a server may insist on being told of them.
    let may_be_wide =
        jobs.iter().flat_map(|job| &job.charges).filter(|it| it.terms.capacity.max(it.terms.max) > u32::MAX.into());
    let wide_keys: Vec<String> = may_be_wide.map(Charge::wide_key).collect();
    let call = |name: &str, script: &str| {
        let mut command = Cmd::with_capacity(counters.len() + 4, counters.len() * 64 + input.len() + 64);
        command.arg(name).arg(script).arg(counters.len() + wide_keys.len());
        let mut key = String::with_capacity(64);
        for counter in &counters {
            key.clear();
            counter.write_key(&mut key);
            command.arg(&key);
        }
        command.arg(&wide_keys).arg(&input[..]);
        command
    };
    let reply = if is_redirected {
        let mut pipeline = redis::pipe();
        pipeline.cmd("ASKING").add_command(call("EVAL", SOURCE));
        connection.send_packed_commands(&pipeline, 1, 1).await?.pop().unwrap_or(Value::Nil).extract_error()?
    } else {
        match connection.send_packed_command(&call("EVALSHA", SCRIPT.get_hash())).await.and_then(Value::extract_error) {
            // Nothing ran, so this is no second charge.
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                connection.send_packed_command(&call("EVAL", SOURCE)).await?.extract_error()?
            }
            reply => reply?,
        }
    };
    let verdicts = if let Value::BulkString(bytes) = reply { decode(&bytes, jobs, corruption_log) } else { None };
    verdicts.ok_or_else(|| (ErrorKind::UnexpectedReturnType, "the script's reply has the wrong shape").into())
}

fn encode(jobs: &[Job<Failure>], counters: &[usize], distinct: usize, clock: Option<&FakeClock>) -> Vec<u8> {
    let (mut all_terms, mut steps) = (Vec::<(Terms, u64)>::new(), Vec::with_capacity(counters.len() * 5));
    let charges = jobs
        .iter()
        .flat_map(|job| job.charges.iter().enumerate().map(move |(position, charge)| (job, position, charge)));
    for ((job, position, charge), counter) in charges.zip(counters) {
        let own = (charge.terms, charge.overridden_window().unwrap_or(0));
        let terms = all_terms.iter().position(|terms| *terms == own).unwrap_or_else(|| {
            all_terms.push(own);
            all_terms.len() - 1
        });
        let (kind, receipt) = match job.settlement {
            None => (u64::from(position + 1 == job.charges.len()), None),
            Some(Settlement::Refund(receipt)) => (2, Some(receipt)),
            Some(Settlement::Keep(receipt)) => (3, Some(receipt)),
            Some(Settlement::Clear) => (4, Some(Receipt::default())),
            Some(Settlement::Forgive(receipt)) => (5, Some(receipt)),
            Some(Settlement::Renew) => (6, Some(Receipt::default())),
            Some(Settlement::Add(receipt)) => (7, Some(receipt)),
            Some(Settlement::Move(receipt)) => (8, Some(receipt)),
            Some(Settlement::Read) => (9, Some(Receipt::default())),
        };
        put(&mut steps, [(kind, 1), (*counter as u64 + 1, 2), (terms as u64 + 1, 2)]);
        if let Some(receipt) = receipt {
            put(&mut steps, [(receipt.generation.into(), 4), (receipt.at, 7)]);
        }
    }
    let mut input = Vec::with_capacity(21 + all_terms.len() * 63 + steps.len());
    let (now, least_ttl) = clock.map_or((0, 0), |clock| (clock.now(), LEAST_TTL_MS_WITH_FAKE_CLOCK));
    put(
        &mut input,
        [(now, 7), (least_ttl, 4), (fastrand::u32(..).into(), 4), (distinct as u64, 2), (all_terms.len() as u64, 4)],
    );
    for (terms, overridden_window) in all_terms {
        let algorithm = match terms.algorithm {
            Algorithm::Sliding => 0,
            Algorithm::Log => 1,
            Algorithm::Fixed => 2,
            Algorithm::Bucket => 3,
        };
        put(&mut input, [(algorithm, 1), (terms.window, 7), (terms.max, 7), (terms.capacity, 7), (terms.cost, 7)]);
        put(&mut input, [(terms.block, 7), (terms.blocks_on_keep.into(), 1), (terms.shadow.into(), 1)]);
        put(&mut input, [(terms.hold, 7), (terms.spelling.into(), 2), (terms.ends_at, 7), (overridden_window, 7)]);
        put(&mut input, [(terms.lease_ms.into(), 2)]);
    }
    input.extend(steps);
    input
}

fn decode(reply: &[u8], jobs: &[Job<Failure>], corruption_log: &Throttle) -> Option<Vec<Verdict>> {
    let (mut replies, ending) = reply.split_last_chunk::<11>()?;
    let [now, corrupt] = take(ending, [7, 4]);
    if corrupt > 0 {
        observe::corrupt_counter(corruption_log);
    }
    let mut verdicts = Vec::with_capacity(jobs.len());
    for (job, charge) in jobs.iter().flat_map(|job| job.charges.iter().map(move |charge| (job, charge))) {
        let is_head = *replies.first()? != 0;
        let weight = if is_head { 4 } else { 7 };
        let [_, flags, at, used, time, generation] = take(replies.split_off(..20 + weight)?, [1, 1, 7, weight, 7, 4]);
        let receipt = Receipt { generation: generation as u32, at };
        let verdict = if is_head {
            let oldest_at = if time == 0 { at } else { time };
            let reset = (oldest_at + charge.terms.window).saturating_sub(now);
            Verdict { fits: true, blocked: false, used, reset, wait: 0, receipt: Some(receipt), lease: 0 }
        } else {
            let [fits_at] = take(replies.split_off(..7)?, [7]);
            let (reset, wait) = (time.saturating_sub(now), fits_at.saturating_sub(now));
            let [fits, blocked, is_recorded] = [1, 2, 4].map(|flag| flags & flag != 0);
            Verdict { fits, blocked, used, reset, wait, receipt: is_recorded.then_some(receipt), lease: 0 }
        };
        let charged = verdict.receipt.filter(|_| job.settlement.is_none());
        verdicts.push(Verdict { lease: charge.terms.lease_of(charged, now), ..verdict });
    }
    replies.is_empty().then_some(verdicts)
}
