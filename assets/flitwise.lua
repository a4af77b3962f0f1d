-- A Wireshark dissector for UALink 200G (DL and TL) and SUE, as `flitwise run --capture` writes them.
-- Copy it to Wireshark's folder of Lua plugins, or give `-X lua_script:flitwise.lua`.

local interface_id = Field.new("frame.interface_id")
local description = Field.new("frame.interface_description")
local comment = Field.new("frame.comment")

local function text_of(field)
  local found = field()
  return found and tostring(found.value) or ""
end

-- Returns bits high:low of the little-endian number that starts at byte `at`, counted from 0.
-- The result is exact for up to 46 bits.
local function bits(bytes, at, high, low)
  local number = 0
  for index = math.floor(high / 8), math.floor(low / 8), -1 do
    number = number * 256 + bytes:byte(at + index + 1)
  end
  return math.floor(number / 2 ^ (low % 8) % 2 ^ (high - low + 1))
end

local CRC_TABLE = {}
for byte = 0, 255 do
  local crc = byte
  for _ = 1, 8 do
    crc = bit.bxor(bit.rshift(crc, 1), crc % 2 == 1 and 0xEDB88320 or 0)
  end
  CRC_TABLE[byte] = crc
end

local function crc32(bytes)
  local crc = 0xFFFFFFFF
  for index = 1, #bytes do
    crc = bit.bxor(bit.rshift(crc, 8), CRC_TABLE[bit.bxor(crc, bytes:byte(index)) % 256])
  end
  return math.floor(bit.bnot(crc) % 2 ^ 32)
end

-- Creates a protocol. Returns it, and its fields indexed by the last part of their names.
local function protocol(name, title, kinds)
  local proto = Proto(name, title)
  local fields = {}
  for kind, names in pairs(kinds) do
    for field in names:gmatch("%S+") do
      local hex = kind:match("^hex(%d+)")
      local create = ProtoField[hex and "uint" .. hex or kind]
      fields[field] = create(name .. "." .. field, field, hex and base.HEX or nil)
    end
  end
  proto.fields = fields
  return proto, fields
end

local function add_check(tree, fields, name, range, is_good)
  tree:add(fields[name], range)
  local status = tree:add(fields[name .. "_status"], range, is_good and "good" or "bad")
  if not is_good then status:add_expert_info(PI_CHECKSUM, PI_ERROR, "Bad " .. name) end
end

---- UALink's transaction layer (UALink_200 Rev 1.0, chapter 5)

local tl, tl_fields = protocol("ualink_tl", "UALink Transaction Layer", {
  string = "lower upper field command",
  hex64 = "addr",
  hex32 = "cmd attr metadata message",
  uint32 = [[vchan asi tag pool len srcaccid dstaccid cload cway numbeats offset status read last req_cmd rsp_cmd
    req_data rsp_data req_cmd_account rsp_cmd_account req_data_account rsp_data_account]],
})

-- Each FTYPE's name, size in sectors and bit fields. A credit account is 0 to 3 for the pool, and 4 to 7 for a VC.
local LAYOUTS = {
  [0] = { "flow-control", 1, [[req_cmd_account 27:25 req_cmd 24:22 rsp_cmd_account 21:19 rsp_cmd 18:16
    req_data_account 15:13 req_data 12:8 rsp_data_account 7:5 rsp_data 4:0]] },
  { "uncompressed-request", 4, [[cmd 123:118 vchan 117:116 asi 115:114 tag 113:103 pool 102:102 attr 101:94 len 93:88
    metadata 87:80 srcaccid 24:15 dstaccid 14:5 cload 4:4 cway 3:2 numbeats 1:0]] },
  { "uncompressed-response", 2, [[vchan 59:58 tag 57:47 pool 46:46 len 45:44 offset 43:42 status 41:38 read 37:37
    last 36:36 srcaccid 35:26 dstaccid 25:16]] },
  { "compressed-request", 2, [[cmd 59:57 vchan 56:55 asi 54:53 tag 52:42 pool 41:41 len 40:39 metadata 38:36
    srcaccid 21:12 dstaccid 11:2 cway 1:0]] },
  { "compressed-response", 1, "vchan 27:26 tag 25:15 pool 14:14 dstaccid 13:4 offset 3:2 last 1:1" },
  { "compressed-response", 1, "vchan 27:26 tag 25:15 pool 14:14 dstaccid 13:4 len 3:2 read 1:1" },
}
local COMMANDS = {
  [0x03] = "read", [0x28] = "write", [0x29] = "write-full", [0x2A] = "write-message",
  [0x30] = "atomic", [0x32] = "atomic",
}
-- The full command that each command of a compressed request stands for.
local EXPANDED = { [0] = 0x03, [4] = 0x28, [6] = 0x29 }
local POISON = 0x20

-- Returns the fields of a control half-flit other than NOPs, from sector 0 up, or nil if an FTYPE is invalid.
local function control_fields(flit)
  local fields = {}
  local top = 8
  while top > 0 do
    local ftype = bits(flit, 4 * top - 4, 31, 28)
    local layout = LAYOUTS[ftype]
    if not layout or top % layout[2] ~= 0 then return nil end
    top = top - layout[2]
    if ftype > 0 or bits(flit, 4 * top, 31, 0) > 0 then
      local field = { ftype = ftype, at = 4 * top }
      for name, high, low in layout[3]:gmatch("(%S+) (%d+):(%d+)") do
        field[name] = bits(flit, field.at, tonumber(high), tonumber(low))
      end
      table.insert(fields, 1, field)
    end
  end
  return fields
end

-- Fills in a request's command and full address, and queues the half-flits that must follow a field.
local function expand_field(link, flit, field)
  local beats = 0
  local has_enables = false
  if field.cmd then
    -- One of the two ids is constant on a link, so the pair of ids identifies the row of the address cache.
    local way = table.concat({ field.srcaccid, field.dstaccid, field.cway }, " ")
    local code = field.cmd
    local window = link.cache[way]
    local offset
    if field.ftype == 1 then
      window = bits(flit, field.at, 79, 43)
      offset = bits(flit, field.at, 42, 25) * 4
      if field.cload == 1 then link.cache[way] = window end
    else
      code = EXPANDED[code] or 0
      offset = bits(flit, field.at, 35, 22) * 64
    end
    field.command = COMMANDS[code] or "other"
    field.addr = window and UInt64(window):lshift(20) + offset
    if code >= 0x20 then
      beats = (field.numbeats or field.len) + 1
      has_enables = code ~= 0x29 and code ~= 0x2A
    end
  elseif field.ftype == 4 or field.read == 1 then
    beats = (field.len or 0) + 1
  end
  for _ = 1, 2 * beats do table.insert(link.pending_halves, "data") end
  if has_enables then table.insert(link.pending_halves, "byte-enable") end
end

-- Decodes the next TL flit of a link. Only a half-flit's position in the stream says what kind it is.
local function follow_tl(link, bytes, message_bits)
  local flit = { bytes = bytes, fields = {} }
  local has_tags = false
  local function half(index, otherwise)
    local is_message = bits(string.char(message_bits), 0, index, index) == 1
    if not is_message then return otherwise or table.remove(link.pending_halves, 1) or "nop" end
    if bytes:byte(32 * index + 1) == POISON then table.remove(link.pending_halves, 1) end
    return "message"
  end
  flit.lower = half(0, #link.pending_halves < 2 and "control" or nil)
  if flit.lower == "control" then
    flit.fields = control_fields(bytes)
    for _, field in ipairs(flit.fields or {}) do
      expand_field(link, bytes, field)
      has_tags = has_tags or link.authenticated and field.ftype > 0
    end
  end
  flit.upper = half(1, has_tags and "auth-tags" or nil)
  return flit
end

local function show_tl(flit, root, pinfo)
  local tvb = ByteArray.new(flit.bytes, true):tvb("TL flit")
  local tree = root:add(tl, tvb()):append_text(": " .. flit.lower .. ", " .. flit.upper)
  local halves = {
    tree:add(tl_fields.lower, tvb(0, 32), flit.lower),
    tree:add(tl_fields.upper, tvb(32, 32), flit.upper),
  }
  for index, kind in ipairs({ flit.lower, flit.upper }) do
    if kind == "message" then halves[index]:add(tl_fields.message, tvb(32 * index - 32, 1)) end
  end
  if not flit.fields then tree:add_expert_info(PI_MALFORMED, PI_ERROR, "An FTYPE is reserved or misaligned") end
  for _, field in ipairs(flit.fields or {}) do
    local layout = LAYOUTS[field.ftype]
    local range = tvb(field.at, 4 * layout[2])
    local subtree = halves[1]:add(tl_fields.field, range, layout[1])
    for name in ("command addr " .. layout[3]):gmatch("[%a_]+") do
      if field[name] then subtree:add(tl_fields[name], range, field[name]) end
    end
    if field.tag then pinfo.cols.info:append(string.format(", %s %d", field.command or "response", field.tag)) end
  end
end

---- UALink's data link (chapter 6)

local dl, dl_fields = protocol("ualink_dl", "UALink 200G Data Link", {
  string = "op crc_status",
  uint32 = "payload seq seq_low ack replay_request",
  hex32 = "segment_header message crc",
})

-- The runs of bytes that make up a DL flit's payload, in order, each as offset:length (Figure 6-4).
local RUNS = [[0:64 68:60 64:3 131:1 132:60 128:3 194:1 196:60 192:2 258:2 260:60 256:2 321:2 324:60 320:1 385:3 388:60
  384:1 448:3 452:124 580:44 628:8 576:3 627:1]]
-- Each segment's header offset, and its number of payload bytes.
local SEGMENTS = { { 67, 128 }, { 195, 128 }, { 323, 128 }, { 451, 124 }, { 579, 120 } }
local OPS = { [0] = "explicit", "replay", "ack", "replay-request" }
local HEADER = 624

local function has_good_crc(bytes)
  local crc = crc32(bytes:sub(1, 636) .. "\0\0\0\0")
  local reversed = 0
  for _ = 1, 32 do
    reversed = reversed * 2 + crc % 2
    crc = math.floor(crc / 2)
  end
  return reversed == bits(bytes, 636, 31, 0)
end

-- Extracts the TL flits and the DL message words of a payload flit. `link.carry` holds an incomplete TL flit.
local function unpack_dl(link, bytes, seen)
  local payload = RUNS:gsub("(%d+):(%d+)%s*", function(at, length) return bytes:sub(at + 1, at + length) end)
  for _, layout in ipairs(SEGMENTS) do
    local header = layout[1]
    local segment = payload:sub(1, layout[2])
    local at = 0
    payload = payload:sub(layout[2] + 1)
    local function continue_tl_flit()
      local part = segment:sub(at + 1, at + 64 - #link.carry)
      link.carry = link.carry .. part
      at = at + #part
      if #link.carry == 64 then
        table.insert(seen.tl_flits, follow_tl(link, link.carry, link.message_bits))
        link.carry = ""
      end
    end
    if bits(bytes, header, 0, 0) == 1 then
      table.insert(seen.words, bits(segment, 0, 31, 0))
      at = 4
    end
    if link.carry ~= "" then continue_tl_flit() end
    for _, start in ipairs({ 4, 7 }) do
      if bits(bytes, header, start, start) == 1 then
        link.message_bits = bits(bytes, header, start - 1, start - 2)
        continue_tl_flit()
      end
      at = math.max(at, 64)
    end
  end
end

-- Takes each payload flit once and in order, from reset, as a receiver does.
local function follow_dl(link, bytes)
  local seen = { has_good_crc = has_good_crc(bytes), tl_flits = {}, words = {} }
  local op = bits(bytes, HEADER, 23, 21)
  local has_payload = bits(bytes, HEADER, 20, 20) == 1
  local expected = has_payload and link.last % 511 + 1 or link.last
  if not seen.has_good_crc then
    link.missed = link.missed + 1
  elseif op < 2 and bits(bytes, HEADER, 16, 8) == expected
    or op >= 2 and link.missed < 7 and bits(bytes, HEADER, 10, 8) == expected % 8 then
    link.last = expected
    link.missed = 0
    seen.is_accepted = true
    if has_payload then unpack_dl(link, bytes, seen) end
  else
    link.missed = 7
  end
  return seen
end

-- The receiver state of each capture interface, and the decoded flit of each frame number.
local links = {}
local frames = {}

function dl.init()
  links = {}
  frames = {}
end

function dl.dissector(tvb, pinfo, root)
  local id = text_of(interface_id)
  local bytes = tvb:len() > 0 and tvb:raw() or ""
  pinfo.cols.protocol = "UALink"
  if not pinfo.visited then
    if not links[id] or text_of(comment):find("reset") then
      local authenticated = text_of(description):find('"authenticated":true') ~= nil
      links[id] = { last = 511, missed = 0, carry = "", pending_halves = {}, cache = {}, authenticated = authenticated }
    end
    if text_of(comment):find("lost") then links[id].missed = links[id].missed + 1 end
    if #bytes == 640 then frames[pinfo.number] = follow_dl(links[id], bytes) end
  end
  local seen = frames[pinfo.number]
  if not seen then return 0 end

  local tree = root:add(dl, tvb())
  local op = bits(bytes, HEADER, 23, 21)
  local function add(name, high, low) tree:add(dl_fields[name], tvb(HEADER, 3), bits(bytes, HEADER, high, low)) end
  tree:add(dl_fields.op, tvb(HEADER, 3), OPS[op] or "reserved")
  add("payload", 20, 20)
  if op < 2 then
    add("seq", 16, 8)
  else
    add(op == 2 and "ack" or "replay_request", 19, 11)
    add("seq_low", 10, 8)
  end
  for _, segment in ipairs(SEGMENTS) do tree:add(dl_fields.segment_header, tvb(segment[1], 1)) end
  for _, word in ipairs(seen.words) do tree:add(dl_fields.message, word) end
  add_check(tree, dl_fields, "crc", tvb(636, 4), seen.has_good_crc)
  local kind = bits(bytes, HEADER, 20, 20) == 1 and "payload" or "NOP"
  pinfo.cols.info = string.format("%s (%s)%s", kind, OPS[op] or "reserved", seen.is_accepted and "" or ", not accepted")
  for _, flit in ipairs(seen.tl_flits) do show_tl(flit, root, pinfo) end
end

---- SUE. The specification defines the reliability header, and the format of the commands is flitwise's own.

local sue, sue_fields = protocol("sue", "Scale Up Ethernet", {
  string = "header op command r_crc_status fcs_status",
  uint32 = "source destination class ver xpuid npsn vc partition apsn tag rev f ecn flow_label ttl ud",
  hex32 = "flags r_crc fcs",
  hex64 = "addr",
  bytes = "data",
})

local RH = "ver 63:62 xpuid 57:48 npsn 47:32 vc 31:30 partition 25:16 apsn 15:0"
local OPCODES = { "write", "read", "write-response", "read-response", "atomic", "atomic-response" }

-- Shows the commands that start at `at`. Returns the offset of their end, since no header gives their length.
local function show_commands(tvb, at, tree, pinfo)
  if tvb(at, 2):uint() == 0 then return at + 2 end
  repeat
    local descriptor = tvb(at, 2)
    local name = OPCODES[tvb(at + 2, 1):uint()] or "unknown"
    local head = 2 * descriptor:bitfield(3, 4)
    local data = descriptor:bitfield(7, 9)
    if head < 6 then
      tree:add_expert_info(PI_MALFORMED, PI_ERROR, "A command is shorter than 6 bytes")
      return at
    end
    local subtree = tree:add(sue_fields.command, tvb(at, head + data), name)
    local tag = tvb(at + 4, head < 16 and 2 or 4)
    local address = math.min(8, head - 4 - tag:len())
    subtree:add(sue_fields.flags, tvb(at + 3, 1))
    subtree:add(sue_fields.tag, tag)
    if address > 0 and not name:find("response") then subtree:add(sue_fields.addr, tvb(at + 4 + tag:len(), address)) end
    if data > 0 then subtree:add(sue_fields.data, tvb(at + head, data)) end
    pinfo.cols.info:append(string.format(", %s %d", name, tag:uint()))
    at = at + head + data
  until descriptor:bitfield(0, 1) == 0
  return at
end

-- Shows a SUE packet. `rest` follows the network header, which may have carried the `first` bytes of the commands.
local function show_sue(header, rest, first, tree, pinfo)
  pinfo.cols.protocol = "SUE"
  pinfo.cols.info = header
  tree:add(sue_fields.header, header)
  rest = rest:sub((tonumber(text_of(description):match('"padding":(%d+)')) or 0) + 1)
  local rh_bytes = header == "lite" and 0 or 8
  local body = rest:sub(1, rh_bytes) .. (first:match("^%z%z") or first) .. rest:sub(rh_bytes + 1)
  local tvb = ByteArray.new(body, true):tvb("SUE")
  if rh_bytes == 0 then return show_commands(tvb, 0, tree, pinfo) end
  local rh = body:sub(1, 8):reverse()
  tree:add(sue_fields.op, tvb(0, 8), ({ [0] = "ack", "nack", "none", "reserved" })[bits(rh, 0, 61, 60)])
  for name, high, low in RH:gmatch("(%S+) (%d+):(%d+)") do
    tree:add(sue_fields[name], tvb(0, 8), bits(rh, 0, tonumber(high), tonumber(low)))
  end
  local at = show_commands(tvb, 8, tree, pinfo)
  add_check(tree, sue_fields, "r_crc", tvb(at, 4), tvb(at, 4):le_uint() == crc32(body:sub(1, at)))
end

local function is_sue()
  return text_of(description):find('"layer":"sue"') ~= nil
end

sue:register_heuristic("udp", function(tvb, pinfo, root)
  if not is_sue() then return false end
  show_sue(tostring(pinfo.src):find(":") and "ipv6" or "ipv4", tvb:raw(), "", root:add(sue, tvb()), pinfo)
  return true
end)

local ESUN = "rev 31:30 f 29:29 class 28:26 ecn 25:24 flow_label 23:8 ttl 7:4 ud 3:2"

-- SUE's own headers put their fields in the MAC addresses, and Lite has no EtherType. ESUN's follows the EtherType.
sue:register_heuristic("eth", function(tvb, pinfo, root)
  if not is_sue() or tvb:len() < 64 then return false end
  local bytes = tvb:raw()
  local has_type = tvb(12, 2):uint() == 0x88B5
  local header = bytes:byte(2) < 16 and "afh1" or "afh2"
  local first = ""
  local header_bytes = 14
  if bytes:byte(1) == 0x42 then
    header_bytes = has_type and 14 or 12
    header = has_type and "afh2-compressed" or "lite"
    first = bytes:sub(2, 4) .. bytes:sub(8, 10)
  elseif tvb(12, 2):uint() == 0x88B6 then
    header = "esun"
    header_bytes = 18
  elseif not has_type then
    return false
  end
  local tree = root:add(sue, tvb())
  pinfo.cols.src = tostring(tvb(10, 2):uint())
  pinfo.cols.dst = tostring(tvb(4, 2):uint())
  tree:add(sue_fields.source, tvb(10, 2))
  tree:add(sue_fields.destination, tvb(4, 2))
  if header == "esun" then
    for name, high, low in ESUN:gmatch("(%S+) (%d+):(%d+)") do
      tree:add(sue_fields[name], tvb(14, 4), bits(bytes:sub(15, 18):reverse(), 0, tonumber(high), tonumber(low)))
    end
  elseif header ~= "afh1" then
    tree:add(sue_fields.class, tvb(6, 1), tvb(6, 1):bitfield(0, 6))
  end
  local fcs = tvb(#bytes - 4, 4)
  add_check(tree, sue_fields, "fcs", fcs, fcs:le_uint() == crc32(bytes:sub(1, -5)))
  show_sue(header, bytes:sub(header_bytes + 1, -5), first, tree, pinfo)
  return true
end)

---- The control ordered sets of LLR and CBFC (Ultra Ethernet 1.0)

local set, set_fields = protocol("ue_ctlos", "Ultra Ethernet control ordered set", {
  string = "kind",
  uint32 = "seq vc freed",
})

local SETS = { "LLR_ACK", "LLR_NACK", "LLR_INIT", "LLR_INIT_ECHO", [0x10] = "CF_Update" }

function set.dissector(tvb, pinfo, root)
  if tvb:len() ~= 8 then return 0 end
  local tree = root:add(set, tvb())
  local kind = SETS[tvb(1, 1):uint()] or "unknown"
  local number = tvb:raw():reverse()
  pinfo.cols.protocol = "CtlOS"
  pinfo.cols.info = kind
  tree:add(set_fields.kind, tvb(1, 1), kind)
  if kind ~= "CF_Update" then
    tree:add(set_fields.seq, tvb(2, 3), bits(number, 0, 47, 28))
    return
  end
  for _, low in ipairs({ 28, 4 }) do
    tree:add(set_fields.vc, tvb(2, 6), bits(number, 0, low + 19, low + 15))
    tree:add(set_fields.freed, tvb(2, 6), bits(number, 0, low + 14, low))
  end
end

local encapsulations = DissectorTable.get("wtap_encap")
encapsulations:add(wtap_encaps.USER0, dl)
encapsulations:add(wtap_encaps.USER3, set)
