-- Decides a batch of calls. This is the one second copy of `src/algorithm`, with the same names,
-- and a differential test holds the two together. `docs/format.md` describes the stored values.
--
-- KEYS     the batch's distinct counters
-- ARGV[1]  a header, the distinct terms, then the steps: see `script.rs`
-- Returns  a verdict for each step, then the number of corrupt counters, in one string
--
-- Lua has only doubles, so every intermediate value stays below 2^53. Writes come last, since a
-- script that fails is not rolled back.

local pack, unpack_from, floor, sub = struct.pack, struct.unpack, math.floor, string.sub

local STATE, HEADER_BYTES = '<BI4I4I4I4I7I7I7I4', 42
local HIT, HIT_BYTES = '<I7I4', 11
local VERDICT = '<BI4I7I7I4I7'
local SLIDING, FIXED, BUCKET = 0, 2, 3
local LAST_CHARGE, REFUND, KEEP, CLEAR = 1, 2, 3, 4
local FITS, BLOCKED, RECORDED = 1, 2, 4
local CELLS, EXACT = 32, 2 ^ 52
local LONGEST_REFILL, LARGEST_CLOCK_STEP = 3.2e15, 8.64e10

local input = ARGV[1]
local now, least_ttl, next_generation, terms_count, position = unpack_from('<I7I4I4I4', input)
if now == 0 then
  local time = redis.call('TIME')
  now = time[1] * 1000000 + time[2]
end

local all_terms = {}
for index = 1, terms_count do
  all_terms[index] = { unpack_from('<BI7I4I4I4I7BB', input, position) }
  position = all_terms[index][9]
end

local values = redis.call('MGET', unpack(KEYS))
local expiries, corrupt = {}, 0

-- The open counter and its terms. Locals are several times faster than a table for each counter.
local generation, used, pending, rate, blocked_until, credit, at, count, older
local open_terms, algorithm, window, max, capacity, cost, block, blocks_on_keep, shadow

local function empty()
  generation, used, pending, rate, blocked_until, credit, at, count, older = 0, 0, 0, 0, 0, 0, 0, 0, ''
end

-- The quotient and remainder of `large * small / divisor`, where `small` has at most 32 bits.
local function multiply_divide(large, small, divisor)
  if large * small < EXACT then
    return floor(large * small / divisor), large * small % divisor
  end
  local whole, part = floor(large / divisor) * small, large % divisor
  local quotient, remainder = 0, 0
  for bit = 31, 0, -1 do
    quotient, remainder = quotient * 2, remainder * 2
    if small >= 2 ^ bit then small, remainder = small - 2 ^ bit, remainder + part end
    while remainder >= divisor do quotient, remainder = quotient + 1, remainder - divisor end
  end
  return whole + quotient, remainder
end

local function return_tokens(tokens, parts)
  parts = parts + credit
  tokens = tokens + floor(parts / window)
  if tokens >= count then count, credit = 0, 0 else count, credit = count - tokens, parts % window end
  used = count
end

local function refilled_at(tokens)
  local divisor = math.max(rate, 1)
  local quotient, remainder = multiply_divide(window, tokens, divisor)
  return at + math.min(math.max(quotient - floor((credit - remainder) / divisor), 0), LONGEST_REFILL)
end

local function expire_older()
  local offset = 1
  while offset <= #older do
    local hit_at, hit_count = unpack_from(HIT, older, offset)
    if hit_at + window > now and hit_at < at then break end
    used, offset = used - hit_count, offset + HIT_BYTES
  end
  if offset > 1 then older = sub(older, offset) end
  -- Only damage makes the total disagree with the list.
  if older == '' or used <= count then used, older = count, '' end
end

-- Loads a counter and its terms, and expires what is due.
local function open(key, terms)
  if terms ~= open_terms then
    open_terms, algorithm, window, max, capacity, cost, block = terms, terms[1], terms[2], terms[3], terms[4], terms[5], terms[6]
    blocks_on_keep, shadow = terms[7] == 1, terms[8] == 1
  end
  local value, version = values[key], nil
  if not value then return empty() end
  local length = #value
  if length >= HEADER_BYTES and (length - HEADER_BYTES) % HIT_BYTES == 0 then
    version, generation, used, pending, rate, blocked_until, credit, at, count = unpack_from(STATE, value)
  end
  if version ~= 1 or at > now + LARGEST_CLOCK_STEP or (used == count) ~= (length == HEADER_BYTES) or used < count
    or blocked_until > now + LARGEST_CLOCK_STEP + LONGEST_REFILL then
    corrupt = corrupt + 1
    return empty()
  end
  older = ''
  if algorithm == BUCKET then
    used = count
    if count > 0 and now > at then
      return_tokens(multiply_divide(now - at, rate, window))
      at = now
    end
  elseif at + window <= now or count == 0 then
    used, count = 0, 0
  elseif length > HEADER_BYTES then
    older = sub(value, HEADER_BYTES + 1)
    expire_older()
  end
  if blocked_until <= now then blocked_until = 0 end
  if pending > used then pending = used end
end

local function close(key)
  local expires_at = 0
  if count > 0 then expires_at = algorithm == BUCKET and refilled_at(count) or at + window end
  expiries[key] = expires_at > blocked_until and expires_at or blocked_until
  local header = pack(STATE, 1, generation, used, pending, rate, blocked_until, credit, at, count)
  values[key] = older == '' and header or header .. older
end

local function time_to_free(weight)
  local freed_at = at + window
  if algorithm == BUCKET then
    freed_at = refilled_at(weight)
  elseif weight <= used - count then
    for offset = 1, #older, HIT_BYTES do
      local hit_at, hit_count = unpack_from(HIT, older, offset)
      weight = weight - hit_count
      if weight <= 0 then freed_at = math.min(hit_at, at) + window break end
    end
  end
  return freed_at > now and freed_at - now or 0
end

local function start_block()
  if block > 0 and blocked_until == 0 then
    local excess = used + cost - capacity
    blocked_until = now + math.max(block, excess > 0 and time_to_free(excess) or 0)
  end
end

local function check()
  if cost == 0 then return true end
  if algorithm == BUCKET then rate = max end
  if used + cost <= capacity then return blocked_until == 0 end
  if not blocks_on_keep then start_block() end
  return false
end

local function record()
  if count == 0 then
    generation, at = next_generation, now
    next_generation = (next_generation + 1) % 2 ^ 32
  elseif algorithm < FIXED and now > at then
    if algorithm ~= SLIDING or max <= CELLS or now - at > now % floor(window / CELLS) then
      older, count = older .. pack(HIT, at, count), 0
    end
    at = now
  end
  count, used = count + cost, used + cost
  if blocks_on_keep then pending = pending + cost end
end

local function report(flags)
  local reset, wait, blocked_for = 0, 0, blocked_until > now and blocked_until - now or 0
  if used > 0 and (blocked_for == 0 or used >= capacity) then
    reset = time_to_free(used > capacity and used - capacity + 1 or 1)
  end
  if used + cost > capacity then wait = time_to_free(used + cost - capacity) end
  if blocked_for > 0 then
    flags, reset, wait = flags + BLOCKED, math.max(reset, blocked_for), math.max(wait, blocked_for)
  end
  return pack(VERDICT, flags, used, reset, wait, generation, at)
end

local function refund_hit(hit_time)
  if hit_time + window <= math.max(now, at) or hit_time > at then return end
  -- Refunds follow their charges closely, so the search starts from the newest.
  local offset = #older + 1
  while offset > 1 and unpack_from(HIT, older, offset - HIT_BYTES) >= hit_time do offset = offset - HIT_BYTES end
  if offset <= #older then
    local hit_at, hit_count = unpack_from(HIT, older, offset)
    local left = hit_count > cost and pack(HIT, hit_at, hit_count - cost) or ''
    used = math.max(used - math.min(cost, hit_count), count)
    older = sub(older, 1, offset - 1) .. left .. sub(older, offset + HIT_BYTES)
    return
  end
  local taken = math.min(cost, count)
  used, count = used - taken, count - taken
  if count == 0 and older ~= '' then
    at, count = unpack_from(HIT, older, #older - HIT_BYTES + 1)
    older = sub(older, 1, #older - HIT_BYTES)
  end
end

local function settle(kind, hit_generation, hit_time)
  if kind == CLEAR then return empty() end
  if count == 0 or generation ~= hit_generation then return end
  if blocks_on_keep then pending = math.max(pending - cost, 0) end
  if kind == KEEP then
    if blocks_on_keep and used - pending + cost > capacity then start_block() end
  elseif algorithm == BUCKET then
    local tokens, parts = multiply_divide(math.max(at - hit_time, 0), math.max(rate, max), window)
    if tokens < cost then return_tokens(cost - tokens, -parts) end
  else
    refund_hit(hit_time)
  end
end

local verdicts, steps = {}, 0
-- The current call's charges so far, and what their counters held before.
local charged, keys, terms_of, before, culprit = 0, {}, {}, {}, nil

-- Charges go ahead at once, as most calls are admitted. A refusal puts the counters back.
local function refuse_call()
  for index = charged, 1, -1 do values[keys[index]] = before[index] end
  for index = 1, charged do
    open(keys[index], terms_of[index])
    local fits = check()
    if not (fits and index == culprit) then verdicts[steps - charged + index] = report(fits and FITS or 0) end
    close(keys[index])
  end
end

local input_end = #input
while position <= input_end do
  local kind, key, terms
  kind, key, terms, position = unpack_from('<BI2I2', input, position)
  terms, steps = all_terms[terms], steps + 1
  local value = values[key]
  open(key, terms)
  if kind >= REFUND then
    local hit_generation, hit_time
    hit_generation, hit_time, position = unpack_from('<I4I7', input, position)
    settle(kind, hit_generation, hit_time)
    verdicts[steps] = report(FITS)
    close(key)
  else
    local flags = check() and FITS or 0
    if flags == FITS and cost > 0 then
      record()
      flags = FITS + RECORDED
    end
    verdicts[steps] = report(flags)
    close(key)
    if kind ~= LAST_CHARGE or charged > 0 then
      charged = charged + 1
      keys[charged], terms_of[charged], before[charged] = key, terms, value
      if flags == 0 and not shadow then culprit = culprit or charged end
      if kind == LAST_CHARGE then
        if culprit then refuse_call() end
        charged, culprit = 0, nil
      end
    end
  end
end

-- Every write sets the expiry anew, which also mends a key that has lost it.
local last_ttl, last_ttl_text
for key = 1, #KEYS do
  if expiries[key] > now then
    local ttl = floor((expiries[key] - now + 999) / 1000)
    if ttl ~= last_ttl then last_ttl, last_ttl_text = ttl, string.format('%d', math.max(ttl, least_ttl)) end
    redis.call('SET', KEYS[key], values[key], 'PX', last_ttl_text)
  else
    redis.call('DEL', KEYS[key])
  end
end

verdicts[steps + 1] = pack('<I4', corrupt)
return table.concat(verdicts)
