-- Decides a batch of calls. This is the one second copy of `src/algorithm`, with the same names,
-- and a differential test holds the two together. `docs/format.md` describes the stored values.
--
-- KEYS     the batch's distinct counters
-- ARGV[1]  a header, the distinct terms, then the steps: see `script.rs`
-- Returns  five doubles for each step, then the number of corrupt counters, in one string
--
-- Lua has only doubles, so every intermediate value stays below 2^53. Writes come last, since a
-- script that fails is not rolled back. A step is one loop body over plain locals: split into
-- functions that share them, it takes Redis half as long again.

local call, pack, unpack_from = redis.call, struct.pack, struct.unpack
local byte, sub, floor, min, larger = string.byte, string.sub, math.floor, math.min, math.max

local HEADER, HEADER_BYTES = '<BI4I4I4I4I7I7I7I4', 42
local HIT, HIT_BYTES = '<I7I4', 11
local SLIDING, FIXED, BUCKET = 0, 2, 3
local LAST_CHARGE, REFUND, KEEP, CLEAR = 1, 2, 3, 4
local FITS, BLOCKED, RECORDED = 1, 2, 4
local CELLS, LONGEST_REFILL, LARGEST_CLOCK_STEP = 32, 3.2e15, 8.64e10

-- The quotient and remainder of `large * small / divisor`, where `small` has at most 32 bits.
local function multiply_divide(large, small, divisor)
  if large * small < 2 ^ 52 then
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

-- A bucket's count and credit, after tokens and parts of a token have returned.
local function return_parts(count, credit, window, tokens, parts)
  tokens = tokens + floor((credit + parts) / window)
  if tokens >= count then return 0, 0 end
  return count - tokens, (credit + parts) % window
end

-- When `weight` will have been freed. Only a bucket has a `rate`, and only the others have hits.
local function freed_at(weight, at, window, list, rate, credit)
  if rate then
    local quotient, remainder = multiply_divide(window, weight, larger(rate, 1))
    return at + min(larger(quotient - floor((credit - remainder) / larger(rate, 1)), 0), LONGEST_REFILL)
  end
  for offset = HEADER_BYTES + 1, list and #list or 0, HIT_BYTES do
    local hit_at, hit_count = unpack_from(HIT, list, offset)
    weight = weight - hit_count
    if weight <= 0 then return min(hit_at, at) + window end
  end
  return at + window
end

-- The list without hits up to `expired_at`, the weight left, and the time of its oldest hit.
local function expire_older(list, used, count, at, expired_at)
  for offset = HEADER_BYTES + 1, list and #list or 0, HIT_BYTES do
    local hit_at, hit_count = unpack_from(HIT, list, offset)
    -- The last two conditions fail only in a damaged list.
    if hit_at > expired_at and hit_at < at and used > count then
      return offset > HEADER_BYTES + 1 and sub(list, offset - HEADER_BYTES) or list, used, hit_at
    end
    used = used - hit_count
  end
  return false, count, at
end

local function refund_hit(list, used, count, at, cost, hit_time)
  -- Refunds follow their charges closely, so the search starts from the newest.
  local length = list and #list or HEADER_BYTES
  local offset = length + 1
  while offset > HEADER_BYTES + 1 and unpack_from(HIT, list, offset - HIT_BYTES) >= hit_time do
    offset = offset - HIT_BYTES
  end
  if offset <= length then
    local hit_at, hit_count = unpack_from(HIT, list, offset)
    local left = hit_count > cost and pack(HIT, hit_at, hit_count - cost) or ''
    return sub(list, 1, offset - 1) .. left .. sub(list, offset + HIT_BYTES), used - min(cost, hit_count), count, at
  end
  if count > cost or length == HEADER_BYTES then
    return list, used - min(cost, count), count - min(cost, count), at
  end
  local previous_at, previous_count = unpack_from(HIT, list, length - HIT_BYTES + 1)
  return sub(list, 1, length - HIT_BYTES), used - count, previous_count, previous_at
end

local input = ARGV[1]
local now, least_ttl, next_generation, terms_count, position = unpack_from('<I7I4I4I4', input)
if now == 0 then
  local time = call('TIME')
  now = time[1] * 1000000 + time[2]
end

local all_terms = {}
for index = 1, terms_count do
  all_terms[index] = { unpack_from('<BI7I4I4I4I7BB', input, position) }
  position = all_terms[index][9]
end

-- A counter is a header, and a list: its stored value, whose own header goes stale. Most charges
-- change only the header, and copy no list. A counter that needs a whole new value has an expiry.
local lists, headers, expiries = call('MGET', unpack(KEYS)), {}, {}
local verdicts, step, corrupt = {}, 0, 0

-- A call's charges go ahead at once, as most are admitted. If one is refused, the counters are put
-- back and the call's steps run again without recording.
local charged, undo, culprit, is_refused = 0, {}, nil, false

local last_terms, algorithm, window, cell, max, capacity, cost, block, blocks_on_keep, shadow

while position <= #input do
  local kind, key_low, key_high, terms_low, terms_high = byte(input, position, position + 4)
  local key, terms = key_high * 256 + key_low, all_terms[terms_high * 256 + terms_low]
  position, step = position + 5, step + 1
  if terms ~= last_terms then
    last_terms, algorithm, window, max, capacity, cost, block, blocks_on_keep, shadow = terms, unpack(terms, 1, 8)
    cell, blocks_on_keep, shadow = floor(window / CELLS), blocks_on_keep == 1, shadow == 1
  end

  -- Load.
  local old_header, old_list = headers[key], lists[key]
  local list, is_sound = old_list, old_header
  local version, generation, used, pending, rate, blocked_until, credit, at, count
  if old_header or (list and #list >= HEADER_BYTES and (#list - HEADER_BYTES) % HIT_BYTES == 0) then
    version, generation, used, pending, rate, blocked_until, credit, at, count = unpack_from(HEADER, old_header or list)
    is_sound = old_header or version == 1 and at <= now + LARGEST_CLOCK_STEP and used >= count
      and (used == count) == (#list == HEADER_BYTES) and blocked_until <= now + LARGEST_CLOCK_STEP + LONGEST_REFILL
  end
  if not is_sound and list then corrupt = corrupt + 1 end
  if not is_sound or kind == CLEAR then
    generation, used, pending, rate, blocked_until, credit, at, count, list = 0, 0, 0, 0, 0, 0, 0, 0, false
  end
  local old_at, old_block, old_used, oldest_at = at, blocked_until, used, at

  -- Expire.
  if algorithm == BUCKET then
    if count > 0 and now > at then
      count, credit = return_parts(count, credit, window, multiply_divide(now - at, rate, window))
      at = now
    end
    used, list = count, false
  elseif at + window <= now or count == 0 then
    used, count, list = 0, 0, false
  elseif used > count then
    list, used, oldest_at = expire_older(list, used, count, at, now - window)
  end
  if blocked_until <= now then blocked_until = 0 end
  if pending > 0 then pending = min(larger(pending - (old_used - used), 0), used) end

  -- Charge or settle.
  local flags, starts_block = FITS, false
  if kind >= REFUND then
    local hit_generation, hit_time
    hit_generation, hit_time, position = unpack_from('<I4I7', input, position)
    if count > 0 and generation == hit_generation then
      if blocks_on_keep then pending = larger(pending - cost, 0) end
      if kind == KEEP then
        starts_block = blocks_on_keep and used - pending + cost > capacity
      elseif algorithm == BUCKET then
        local tokens, parts = multiply_divide(larger(at - hit_time, 0), larger(rate, max), window)
        if tokens < cost then count, credit = return_parts(count, credit, window, cost - tokens, -parts) end
        used = count
      elseif hit_time + window > larger(now, at) and hit_time <= at then
        list, used, count, at = refund_hit(list, used, count, at, cost, hit_time)
        list, used, oldest_at = expire_older(list, used, count, at, now - window)
      end
    end
  elseif cost > 0 then
    if algorithm == BUCKET then rate = max end
    if used + cost > capacity or blocked_until > 0 then
      flags, starts_block = 0, not blocks_on_keep
    elseif not is_refused then
      if count == 0 then
        generation, at, next_generation = next_generation, now, (next_generation + 1) % 2 ^ 32
      elseif algorithm < FIXED and now > at then
        if algorithm ~= SLIDING or max <= CELLS or now - at > now % cell then
          list, count = (list or string.rep(' ', HEADER_BYTES)) .. pack(HIT, at, count), 0
        end
        at = now
      end
      flags, count, used = FITS + RECORDED, count + cost, used + cost
      if blocks_on_keep then pending = pending + cost end
    end
  end

  -- Report.
  local refill, reset_at, fits_at = algorithm == BUCKET and rate, now, now
  if used + cost > capacity then fits_at = freed_at(used + cost - capacity, at, window, list, refill, credit) end
  if starts_block and block > 0 and blocked_until == 0 then blocked_until = larger(now + block, fits_at) end
  if used == 0 or (blocked_until > 0 and used < capacity) then
    reset_at = now
  elseif refill or used > capacity then
    reset_at = freed_at(larger(used - capacity, 0) + 1, at, window, list, refill, credit)
  else
    reset_at = (used > count and oldest_at or at) + window
  end
  if blocked_until > 0 then
    flags, reset_at, fits_at = flags + BLOCKED, larger(reset_at, blocked_until), larger(fits_at, blocked_until)
  end
  -- Two charges of one counter can each fit alone. The refusal of the second then stands.
  if step ~= culprit or flags % 2 ~= FITS then
    local last = step * 5
    verdicts[last - 4] = generation * 8 + flags
    verdicts[last - 3] = used
    verdicts[last - 2] = reset_at - now
    verdicts[last - 1] = fits_at - now
    verdicts[last] = at
  end

  -- Save. A key lives to the end of its last cell, so that a busy one seldom needs a new expiry.
  headers[key] = pack(HEADER, 1, generation, used, pending, rate, blocked_until, credit, at, count)
  if not list or list ~= old_list or blocked_until ~= old_block or at - old_at > at % cell or expiries[key] then
    local hits_end = count == 0 and 0 or refill and freed_at(count, at, window, list, refill, credit) or at - at % cell + cell + window
    lists[key], expiries[key] = list, larger(hits_end, blocked_until)
  end

  if is_refused then
    if kind == LAST_CHARGE then is_refused, culprit = false, nil end
  elseif kind < LAST_CHARGE or charged > 0 then
    charged = charged + 1
    undo[charged * 3 - 2], undo[charged * 3 - 1], undo[charged * 3] = key, old_header or false, old_list
    if flags % 2 ~= FITS and not shadow then culprit = culprit or step end
    if kind == LAST_CHARGE then
      if culprit then
        for index = charged * 3, 3, -3 do headers[undo[index - 2]], lists[undo[index - 2]] = undo[index - 1], undo[index] end
        position, step, is_refused = position - 5 * charged, step - charged, true
      end
      charged = 0
    end
  end
end

local last_expiry, ttl
for key = 1, #KEYS do
  local expiry, header, list = expiries[key], headers[key], lists[key]
  if not expiry then
    call('SETRANGE', KEYS[key], '0', header)
  elseif expiry <= now then
    call('DEL', KEYS[key])
  else
    if expiry ~= last_expiry then
      last_expiry, ttl = expiry, string.format('%d', larger(floor((expiry - now) / 1000) + 1, least_ttl))
    end
    call('PSETEX', KEYS[key], ttl, list and header .. sub(list, HEADER_BYTES + 1) or header)
  end
end

verdicts[step * 5 + 1] = corrupt
return pack('<' .. string.rep('d', step * 5 + 1), unpack(verdicts))
