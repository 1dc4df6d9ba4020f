-- Decides a batch of calls. This is the one second copy of `src/algorithm`, with the same names,
-- and a differential test holds the two together. `docs/format.md` describes the stored values.
--
-- KEYS     the batch's distinct counters, then the second keys of those that may be wide
-- ARGV[1]  a header, the distinct terms, then the steps: see `script.rs`
-- Returns  a reply for each step, then the time and the number of corrupt counters, in one string
--
-- Lua has only doubles, so every intermediate value stays below 2^53. Writes come last, since a
-- script that fails is not rolled back. The steps take a counter's fields as arguments and return
-- the new ones, because Redis needs half as long again if they share them as upvalues.

local call, pack, unpack_from = redis.call, struct.pack, struct.unpack
local byte, sub, floor, min, larger = string.byte, string.sub, math.floor, math.min, math.max

-- The head is the part of the header that a hit reads and writes if it only joins the newest entry. It is also its reply.
local HEAD, HEAD_BYTES = '<I2I7I4I7I4', 24
local NARROW, WIDE, HELD, FENCE = 1, 2, 256, 0x57494445
local MOST_NARROW, CELLS = 2 ^ 32 - 1, 32
local NARROW_HEADER, NARROW_BYTES, NARROW_HIT, NARROW_HIT_BYTES = '<I2I7I4I7I4I4I4I4I7', 43, '<I7I4', 11
local EMPTY_REST = '\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0'
local SLIDING, LOG, FIXED, BUCKET = 0, 1, 2, 3
local LAST_CHARGE, REFUND = 1, 2

local input = ARGV[1]
local now, least_ttl, next_generation, key_count, terms_count, position = unpack_from('<I7I4I4I2I4', input)
if now == 0 then
  local time = call('TIME')
  now = time[1] * 1000000 + time[2]
end

-- A counter's head is the start of its value, until a hit replaces just that. A counter that needs
-- a whole new value has an expiry. Filling a table at once spares it from growing.
local values = call('MGET', unpack(KEYS, 1, key_count))
local heads, expiries, corrupt = { unpack(values) }, {}, 0

-- A long log is not rewritten for each hit. Its new entry is appended, and its expired ones stay until they are many.
local LONG_LOG, appended = 2048, {}

-- A wide value stands under a second key, behind a fence under its own: see `codec.rs`.
local function wide_key(key)
  return sub(KEYS[key], 1, -27) .. ':v2:{' .. KEYS[key] .. '}'
end

-- When a key with a hit at `at` may go: at the end of that cell, so that another hit in it needs no new expiry.
local function cell_expiry(at, window)
  local cell = floor(window / CELLS)
  return at - at % cell + cell + window
end

-- Whether a narrow value that is not held has the length and the fields of a list of hits.
local function is_whole(value, used, oldest_at)
  if #value < NARROW_BYTES or (#value - NARROW_BYTES) % NARROW_HIT_BYTES ~= 0 then return false end
  local older, pending, rate, blocked_until = unpack_from('<I4I4I4I7', value, HEAD_BYTES + 1)
  return older < used and (older == 0) == (#value == NARROW_BYTES) and (older == 0) == (oldest_at == 0)
    and pending + rate + blocked_until == 0
end

-- Redis makes these functions anew at each call, which takes as long as a plain hit. So they are made when needed.
local decide, plan_append
local function define_steps()
  local KEEP, CLEAR, FORGIVE, RENEW, ADD, MOVE = 3, 4, 5, 6, 7, 8
  local REPORT, FITS, BLOCKED, RECORDED = '<I2I7I7I7I4I7', 1, 2, 4
  local MOST_USED, LONGEST_REFILL, LARGEST_CLOCK_STEP, MOST_EXPIRED = 2 ^ 50, 3.2e15, 8.64e10, 32
  -- `awaited.rs` explains these.
  local SECOND, LEAST_HOLD, IDENTITIES, TRIES, SPENT = 1e6, 15e6, 2 ^ 20, 3, 3
  -- The two versions differ only in the bytes of a weight. `decide` sets these for the counter at hand.
  local VERSION, HEADER, HEADER_BYTES, HIT, HIT_BYTES = NARROW, NARROW_HEADER, NARROW_BYTES, NARROW_HIT, NARROW_HIT_BYTES

  local function use_version(version)
    if version == WIDE then
      VERSION, HEADER, HEADER_BYTES, HIT, HIT_BYTES = WIDE, '<I2I7I7I7I4I7I7I7I7', 55, '<I7I7', 14
    else
      VERSION, HEADER, HEADER_BYTES, HIT, HIT_BYTES = NARROW, NARROW_HEADER, NARROW_BYTES, NARROW_HIT, NARROW_HIT_BYTES
    end
  end

  -- Changes to another version, and returns the entries of `list` from `first` on in that one.
  local function convert(list, first, version)
    local entries, from, from_bytes = {}, HIT, HIT_BYTES
    use_version(version)
    for offset = first, #list, from_bytes do
      local hit_at, hit_count = unpack_from(from, list, offset)
      entries[#entries + 1] = pack(HIT, hit_at, hit_count)
    end
    return table.concat(entries), 1
  end

  -- The quotient and remainder of `large * small / divisor`, where `small` has at most 51 bits.
  local function multiply_divide(large, small, divisor)
    if large * small < 2 ^ 52 then
      return floor(large * small / divisor), large * small % divisor
    end
    local whole, part = floor(large / divisor) * small, large % divisor
    local quotient, remainder = 0, 0
    for bit = small > MOST_NARROW and 50 or 31, 0, -1 do
      quotient, remainder = quotient * 2, remainder * 2
      if small >= 2 ^ bit then small, remainder = small - 2 ^ bit, remainder + part end
      while remainder >= divisor do quotient, remainder = quotient + 1, remainder - divisor end
    end
    return whole + quotient, remainder
  end

  -- A bucket's count and credit, after tokens and parts of a token have returned.
  local function return_parts(count, credit, window, tokens, parts)
    tokens = tokens + floor((credit + parts) / window)
    if tokens >= count then return 0, 0 end
    return count - tokens, (credit + parts) % window
  end

  -- When `weight` will have been freed. Only a bucket has a `rate`, and only the others have hits,
  -- which stand in `list` from the offset `first` on.
  local function freed_at(weight, at, window, list, first, rate, credit)
    if rate then
      local quotient, remainder = multiply_divide(window, weight, larger(rate, 1))
      return at + min(larger(quotient - floor((credit - remainder) / larger(rate, 1)), 0), LONGEST_REFILL)
    end
    for offset = first, #list, HIT_BYTES do
      local hit_at, hit_count = unpack_from(HIT, list, offset)
      weight = weight - hit_count
      if weight <= 0 then return min(hit_at, at) + window end
    end
    return at + window
  end

  -- The offset of the first hit after `expired_at`, the weight left, and that hit's time or 0.
  local function expire_older(list, first, used, count, at, expired_at)
    for offset = first, #list, HIT_BYTES do
      local hit_at, hit_count = unpack_from(HIT, list, offset)
      -- The last two conditions fail only in a damaged list.
      if hit_at > expired_at and hit_at < at and used > count then return offset, used, hit_at end
      used = used - hit_count
    end
    return #list + 1, count, 0
  end

  -- Takes up to `weight` from the newest entries. Returns `list`, `used`, `count`, `at` and `oldest_at`.
  local function take_newest(list, first, used, count, at, oldest_at, weight)
    local last = #list
    while weight >= count and first <= last do
      used, weight, last = used - count, weight - count, last - HIT_BYTES
      at, count = unpack_from(HIT, list, last + 1)
    end
    -- Only in a damaged list do the entries not add up.
    if first > last then count = used end
    weight = min(weight, count, used)
    return sub(list, 1, last), used - weight, min(count, used) - weight, at, first <= last and oldest_at or 0
  end

  -- Changes the weight of the first entry that is not before `hit_time`. Returns `list`, `used`, `count` and `at`.
  local function change_hit(list, first, used, count, at, change, hit_time)
    -- Settlements follow their charges closely, so the search starts from the newest.
    local offset = #list + 1
    while offset > first and unpack_from(HIT, list, offset - HIT_BYTES) >= hit_time do
      offset = offset - HIT_BYTES
    end
    if offset > #list then
      if change >= 0 then return list, used + change, count + change, at end
      return take_newest(list, first, used, count, at, 0, min(-change, count))
    end
    local hit_at, hit_count = unpack_from(HIT, list, offset)
    local left = hit_count + change > 0 and pack(HIT, hit_at, hit_count + change) or ''
    return sub(list, 1, offset - 1) .. left .. sub(list, offset + HIT_BYTES), used + larger(change, -hit_count), count, at
  end

  -- A counter's fields, from `at` to `blocked_until`, or nothing if its value is damaged.
  local function load(head, value)
    if #value < HEADER_BYTES or (#value - HEADER_BYTES) % HIT_BYTES ~= 0 then return end
    local version, at, used, oldest_at, generation, older, pending, rate, blocked_until =
      unpack_from(HEADER, head == value and value or head .. sub(value, HEAD_BYTES + 1, HEADER_BYTES))
    if version == (pending + blocked_until > 0 and VERSION + HELD or VERSION)
      and at <= now + LARGEST_CLOCK_STEP and blocked_until <= now + LARGEST_CLOCK_STEP + LONGEST_REFILL
      and used >= older and (older == 0) == (#value == HEADER_BYTES) and larger(used, rate, pending) <= MOST_USED
    then
      return at, used, oldest_at, generation, older, pending, rate, blocked_until
    end
  end

  -- Drops the hits that a window has passed. Returns `first`, `used`, `count` and `oldest_at`.
  local function expire_hits(list, first, used, count, at, oldest_at, expired_at)
    if at <= expired_at or count == 0 then return #list + 1, 0, 0, 0 end
    if used == count or oldest_at <= expired_at or oldest_at >= at then
      first, used, oldest_at = expire_older(list, first, used, count, at, expired_at)
    end
    return first, used, count, oldest_at
  end

  -- Adds weight as the newest, made at `time`. Returns `list`, `first`, `used`, `count`, `at` and `oldest_at`.
  local function add(list, first, used, count, at, oldest_at, weight, algorithm, joins_from, latest_start, time)
    if count == 0 then
      at = min(time, latest_start)
    elseif algorithm < FIXED and time > at then
      if at < joins_from then
        list, first, count, oldest_at = sub(list, first) .. pack(HIT, at, count), 1, 0, used == count and at or oldest_at
      end
      at = time
    end
    return list, first, used + weight, count + weight, at, oldest_at
  end

  -- The generation after a hit with this spelling is kept or forgiven, and whether it had the hit's mark.
  local function update_mark(generation, kind, spelling, kept)
    local identity, mark = generation % IDENTITIES, floor(generation / IDENTITIES)
    local tries = mark % (TRIES + 1)
    local is_marked = tries > 0 and (mark - tries) / (TRIES + 1) == spelling
    if mark == SPENT or kind == FORGIVE and is_marked then
      mark = SPENT
    elseif kind == KEEP and kept == 0 then
      mark = spelling * (TRIES + 1) + TRIES
    elseif not is_marked then
      mark = kind == KEEP and 0 or mark - min(tries, 1)
    end
    return identity + mark * IDENTITIES, is_marked
  end

  -- When more allowance returns. `refill` is a bucket's rate, and false for the other algorithms.
  local function reset_time(used, count, at, oldest_at, capacity, blocked_until, window, list, first, refill, credit)
    if used == 0 or (blocked_until > now and used < capacity) then return now end
    if not refill and used <= capacity then return (used > count and oldest_at or at) + window end
    return freed_at(larger(used - capacity, 0) + 1, at, window, list, first, refill, credit)
  end

  -- When a key may go.
  local function expires_at(count, at, window, list, first, refill, credit, is_period)
    if count == 0 then return 0 end
    if is_period then return at + window end
    return refill and freed_at(count, at, window, list, first, refill, credit) or cell_expiry(at, window)
  end

  -- What to append for a hit that starts an entry, with the weight in use and the oldest time among live entries.
  function plan_append(value, at, used, expired_at)
    if VERSION ~= NARROW then use_version(NARROW) end
    local _, _, _, _, older = load(value, value)
    if not older or older == used then return end
    local first, live, oldest_at = expire_older(value, HEADER_BYTES + 1, used, used - older, at, expired_at)
    if first > min(#value, HEADER_BYTES + MOST_EXPIRED * HIT_BYTES) then return end
    return { entry = pack(HIT, at, used - older), first = first, older = live, expired = used - live }, live, oldest_at
  end

  -- Any step on any counter: load, expire, charge or settle, report, save. A charge is recorded only
  -- if it `may_record`. Returns the reply, and whether the step fits.
  function decide(key, terms, kind, may_record, is_fence)
    local _, joins_from, expired_at, cost, algorithm, _, window, max, capacity, block, blocks_on_keep, _, hold, spelling,
      latest_start, is_period, overridden_window, charged_at = unpack(terms)
    local awaits, identities = hold > 0 or blocks_on_keep, spelling > 0 and IDENTITIES or 2 ^ 32
    local append = appended[key]
    if append then
      values[key] = heads[key] .. pack('<I4', append.older) .. sub(values[key], HEAD_BYTES + 5, NARROW_BYTES)
        .. sub(values[key], append.first) .. append.entry
      heads[key], expiries[key], appended[key] = values[key], append.expiry, nil
    elseif is_fence then
      values[key] = call('MGET', wide_key(key))[1] or values[key]
      heads[key] = values[key]
    end
    local value = values[key]
    local stored_version = value and byte(value) == WIDE and WIDE or NARROW
    if stored_version ~= VERSION then use_version(stored_version) end
    local list, first, at, used, oldest_at, generation, older, pending, rate, blocked_until = value, HEADER_BYTES + 1
    if value then
      at, used, oldest_at, generation, older, pending, rate, blocked_until = load(heads[key], value)
      if not at then corrupt = corrupt + 1 end
    end
    if not at or kind == CLEAR then
      list, first, at, used, oldest_at, generation, older, pending, rate, blocked_until = '', 1, 0, 0, 0, 0, 0, 0, 0, 0
    end
    if VERSION == NARROW and used + cost > MOST_NARROW then list, first = convert(list, first, WIDE) end
    -- Where no older hits are, their time's place holds a bucket's credit.
    local count, credit = used - older, algorithm == BUCKET and older == 0 and oldest_at or 0
    if algorithm == BUCKET then first, used, oldest_at = #list + 1, count, 0 end

    -- Hits expire around the pending weight, which is lifted off and put back as the newest.
    if pending > 0 then
      pending = blocked_until + larger(hold, LEAST_HOLD) > now and min(pending, used) or 0
      list, used, count, at, oldest_at = take_newest(list, first, used, count, at, oldest_at, pending)
    end
    if algorithm ~= BUCKET then
      first, used, count, oldest_at = expire_hits(list, first, used, count, at, oldest_at, expired_at)
    elseif count == 0 then
      credit = 0
    elseif now > at then
      at, count, credit = now, return_parts(count, credit, window, multiply_divide(now - at, rate, window))
      used = count
    end
    at = min(at, latest_start)
    if pending > 0 then
      list, first, used, count, at, oldest_at =
        add(list, first, used, count, at, oldest_at, pending, algorithm, joins_from, latest_start, now)
    end

    local flags, starts_block, vouches, added = FITS, false, kind == RENEW, 0
    local room, hit_at = larger(capacity - cost, 0), nil
    if kind >= REFUND then
      local hit_generation, hit_time
      hit_generation, hit_time, position = unpack_from('<I4I7', input, position)
      local keeps = kind == KEEP and awaits
      local is_current = count > 0 and generation % identities == hit_generation % identities
      local has_entry = algorithm ~= BUCKET and (is_period or hit_time + window > larger(now, at) and hit_time <= at)
      -- Take the hit back.
      if count == 0 then
        if keeps then generation = (hit_generation + 1) % identities end
      elseif (keeps or kind == REFUND or kind == FORGIVE or kind == MOVE) and is_current then
        if awaits and pending >= cost then
          pending, list, used, count, at, oldest_at = pending - cost, take_newest(list, first, used, count, at, oldest_at, cost)
        elseif algorithm == BUCKET then
          local tokens, parts = multiply_divide(larger(at - hit_time, 0), larger(rate, max), window)
          if tokens < cost then count, credit = return_parts(count, credit, window, cost - tokens, -parts) end
          used = count
        elseif has_entry then
          list, used, count, at = change_hit(list, first, used, count, at, -cost, hit_time)
          first, used, oldest_at = expire_older(list, first, used, count, at, expired_at)
        end
        pending, credit = min(pending, used), count > 0 and credit or 0
      end
      -- Keep it from now on, add to it, or forgive the others.
      local is_marked = false
      if keeps and spelling > 0 or kind == FORGIVE then
        generation, is_marked = update_mark(generation, kind, spelling, used - pending)
      end
      if kind == ADD and is_current and has_entry and not awaits then
        flags, hit_at = FITS + RECORDED, hit_time
        list, used, count = change_hit(list, first, used, count, at, min(cost, MOST_USED - used), hit_time)
      elseif keeps or kind == ADD or kind == MOVE then
        flags, added, rate = FITS + RECORDED, min(cost, MOST_USED - used), algorithm == BUCKET and max or rate
        starts_block = keeps and blocks_on_keep and used + added - pending > room
        if not keeps and count == 0 then generation = (hit_generation + 1) % identities end
        if not keeps and awaits then pending, vouches = pending + added, true end
      elseif is_marked then
        first, used, count, oldest_at, credit, blocked_until, added, vouches = #list + 1, 0, 0, 0, 0, 0, pending, true
      end
    elseif cost > 0 then
      if algorithm == BUCKET then rate = max end
      if used + cost > capacity or blocked_until > now then
        flags, starts_block = 0, not blocks_on_keep and used - pending + cost > capacity
      elseif may_record then
        if count == 0 then generation, next_generation = next_generation % identities, (next_generation + 1) % 2 ^ 32 end
        flags, added = FITS + RECORDED, cost
        if awaits then pending, vouches = pending + cost, true end
      end
    end
    if added > 0 then
      list, first, used, count, at, oldest_at =
        add(list, first, used, count, at, oldest_at, added, algorithm, joins_from, latest_start, kind < REFUND and charged_at or now)
    end
    if blocked_until <= now then
      blocked_until = pending == 0 and 0 or vouches and larger(blocked_until, now - SECOND) or blocked_until
    end

    local refill, fits_at = algorithm == BUCKET and rate, now
    if used - pending > room then
      fits_at = freed_at(used - room, at, window, list, first, refill, credit)
    elseif used > room then
      fits_at = now + SECOND
    end
    if starts_block and block > 0 and blocked_until <= now then blocked_until = larger(now + block, fits_at) end
    local reset_at = reset_time(used, count, at, oldest_at, capacity, blocked_until, window, list, first, refill, credit)
    if blocked_until > now then
      flags, reset_at, fits_at = flags + BLOCKED, larger(reset_at, blocked_until), larger(fits_at, blocked_until)
    end

    local version = (used > MOST_NARROW or rate > MOST_NARROW) and WIDE or NARROW
    if version ~= VERSION then list, first = convert(list, first, version) end
    local header = pack(HEADER, pending + blocked_until > 0 and VERSION + HELD or VERSION, at, used, oldest_at + credit,
      generation, used - count, pending, rate, blocked_until)
    if overridden_window or list ~= value or header ~= sub(value, 1, HEADER_BYTES) or heads[key] ~= value or first > HEADER_BYTES + 1 then
      value = first > #list and header or header .. (first > 1 and sub(list, first) or list)
      heads[key], values[key] = value, value
      expiries[key] = larger(expires_at(count, at, overridden_window or window, list, first, refill, credit, is_period),
        blocked_until + (pending > 0 and LEAST_HOLD or 0))
    end
    return pack(REPORT, flags * 256, hit_at or at, used, reset_at, generation, fits_at), flags % 2 == FITS
  end
end

-- The places in a list of terms that the loop below reads.
local ROOM, JOINS_FROM, EXPIRED_AT, COST, ALGORITHM, JOINS_UNTIL, WINDOW = 1, 2, 3, 4, 5, 6, 7
local IS_SHADOW, IS_PERIOD, CHARGED_AT, EXPIRY = 12, 16, 18, 19

local all_terms = {}
for index = 1, terms_count do
  local algorithm, window, max, capacity, cost, block, blocks_on_keep, shadow, hold, spelling, ends_at, kept_for, lease_ms
  algorithm, window, max, capacity, cost, block, blocks_on_keep, shadow, hold, spelling, ends_at, kept_for, lease_ms,
    position = unpack_from('<BI7I7I7I7I7BBI7I2I7I7I2', input, position)
  local latest_start = ends_at > now and larger(ends_at - window, 0) or math.huge
  -- A hit joins the newest entry if that is from `joins_from` to `joins_until`. Up to `room` in use, another fits.
  local joins_from, joins_until, charged_at = algorithm == FIXED and now - window + 1 or now, now, now
  if algorithm == SLIDING and max > CELLS then
    local cell = floor(window / CELLS)
    joins_from = now - now % cell
    joins_until = joins_from + cell - 1
    -- `lease.rs` explains this.
    charged_at = min(now + lease_ms * 1000, joins_until)
  end
  local room = algorithm ~= BUCKET and blocks_on_keep + hold + kept_for + spelling == 0 and cost > 0
    and min(capacity - 2 * cost, MOST_NARROW - cost) or -1
  all_terms[index] = {
    room, joins_from, now - window, cost, algorithm, min(joins_until, latest_start), window, max, capacity, block,
    blocks_on_keep == 1, shadow == 1, hold, spelling, latest_start, ends_at > 0, kept_for > 0 and kept_for, charged_at,
    cell_expiry(charged_at, window),
  }
end

-- A call's charges go ahead at once, as most are admitted. If one is refused, the counters are put
-- back and the call's steps run again without recording.
local replies, step, charged, undo, culprit, is_refused = { unpack(KEYS, 1, key_count) }, 0, 0, {}, nil, false

while position <= #input do
  local kind, key_low, key_high, terms_low, terms_high = byte(input, position, position + 4)
  local key, terms = key_high * 256 + key_low, all_terms[terms_high * 256 + terms_low]
  local head, value, expiry, append = heads[key], values[key], expiries[key], appended[key]
  position, step = position + 5, step + 1

  local version, at, used, oldest_at, generation
  if head and #head >= HEAD_BYTES then version, at, used, oldest_at, generation = unpack_from(HEAD, head) end
  -- A plain hit leaves room for another, with no block near. Its four commonest cases need no `decide`.
  local is_plain, new_head = kind < REFUND and not is_refused and (used or 0) <= terms[ROOM], nil
  local has_hits = is_plain and version == NARROW and used > 0
  local are_older_live = has_hits and (oldest_at == 0 or oldest_at > terms[EXPIRED_AT] and oldest_at < at)
  if are_older_live and at >= terms[JOINS_FROM] and at <= terms[JOINS_UNTIL] then
    -- It only joins the newest entry.
    if terms[ALGORITHM] ~= FIXED and at < terms[CHARGED_AT] then at = terms[CHARGED_AT] end
    new_head = pack(HEAD, NARROW, at, used + terms[COST], oldest_at, generation)
    heads[key] = new_head
  elseif is_plain and not head and not terms[IS_PERIOD] then
    -- It is a counter's first.
    new_head = pack(HEAD, NARROW, terms[CHARGED_AT], terms[COST], 0, next_generation)
    heads[key], values[key], expiries[key] = new_head, new_head .. EMPTY_REST, terms[EXPIRY]
    next_generation = (next_generation + 1) % 2 ^ 32
  elseif are_older_live and terms[ALGORITHM] < FIXED and at < terms[JOINS_FROM] and at > terms[EXPIRED_AT]
    and #value <= LONG_LOG and is_whole(value, used, oldest_at)
  then
    -- It starts an entry.
    local older = unpack_from('<I4', value, HEAD_BYTES + 1)
    new_head = pack(HEAD, NARROW, terms[CHARGED_AT], used + terms[COST], older == 0 and at or oldest_at, generation)
    values[key] = new_head .. pack('<I4', used) .. sub(value, HEAD_BYTES + 5) .. pack(NARROW_HIT, at, used - older)
    heads[key], expiries[key] = new_head, terms[EXPIRY]
  elseif has_hits and terms[ALGORITHM] == LOG and #head > LONG_LOG and not expiry and at < now
    and cell_expiry(at, terms[WINDOW]) == terms[EXPIRY]
  then
    -- It starts an entry of a long log, whose key expires as it did.
    if not decide then define_steps() end
    local planned, live, live_from = plan_append(value, at, used, terms[EXPIRED_AT])
    if planned then
      new_head, planned.expiry = pack(HEAD, NARROW, now, live + terms[COST], live_from, generation), terms[EXPIRY]
      heads[key], appended[key] = new_head, planned
    end
  end
  if new_head then
    replies[step] = new_head
  else
    if not decide then define_steps() end
    local is_fence = generation == FENCE and used == 0 and version == NARROW + HELD
    local reply, fits = decide(key, terms, kind, not is_refused, is_fence)
    if not fits and not terms[IS_SHADOW] and not is_refused then culprit = culprit or step end
    -- Two charges of one counter can each fit alone. The refusal of the second then stands.
    if step ~= culprit or not fits then replies[step] = reply end
  end

  if is_refused then
    if kind == LAST_CHARGE then is_refused, culprit = false, nil end
  elseif kind < LAST_CHARGE or charged > 0 then
    charged = charged + 1
    local slot = charged * 5
    undo[slot - 4], undo[slot - 3], undo[slot - 2], undo[slot - 1], undo[slot] =
      key, head, value, expiry or false, append or false
    if kind == LAST_CHARGE then
      if culprit then
        for last = slot, 5, -5 do
          local undone = undo[last - 4]
          heads[undone], values[undone], expiries[undone], appended[undone] = unpack(undo, last - 3, last)
        end
        position, step, is_refused = position - 5 * charged, step - charged, true
      end
      charged = 0
    end
  else
    culprit = nil
  end
end

local last_expiry, ttl
for key = 1, key_count do
  local head, value, expiry = heads[key], values[key], expiries[key]
  local append = appended[key]
  if append then
    local _, at, live, _, generation = unpack_from(HEAD, head)
    local _, _, _, oldest_at = unpack_from(HEAD, value)
    call('SETRANGE', KEYS[key], #value, append.entry)
    call('SETRANGE', KEYS[key], '0',
      pack(HEAD .. 'I4', NARROW, at, live + append.expired, oldest_at, generation, append.older + append.expired))
  elseif not expiry then
    if head ~= value then call('SETRANGE', KEYS[key], '0', head) end
  elseif expiry <= now then
    call('DEL', KEYS[key])
  else
    if expiry ~= last_expiry then
      last_expiry, ttl = expiry, string.format('%d', larger(floor((expiry - now) / 1000) + 1, least_ttl))
    end
    if byte(value) == WIDE then
      call('PSETEX', wide_key(key), ttl, value)
      value = pack(NARROW_HEADER, NARROW + HELD, 0, 0, 0, FENCE, 0, 0, 0, expiry)
      head = value
    end
    call('PSETEX', KEYS[key], ttl, head == value and value or head .. sub(value, HEAD_BYTES + 1))
  end
end

replies[step + 1] = pack('<I7I4', now, corrupt)
return table.concat(replies)
