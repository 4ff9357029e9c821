// Shows /api/status. All of it goes into the page as text, never as markup.
"use strict";

const REFRESH_MS = 2000;
const FIRST_BOUND_MS = 0.016;
const TEXT_COLUMNS = /^(Name|State|Role|Table|Tables|Label|User|Source|Target|HTTP|Last error)$/;

const number = (value) => Math.round(value).toLocaleString("en");
const mebibytes = (bytes) => `${number(bytes / 2 ** 20)} MiB`;
const seconds = (ms) => `${(ms / 1000).toFixed(1)} s`;
const sum = (values) => values.reduce((total, value) => total + value, 0);

function element(tag, children, className = "") {
  const made = Object.assign(document.createElement(tag), { className });
  children.forEach((child) => made.append(child));
  return made;
}

function section(title, items, columns, isInTrouble = () => false) {
  const names = Object.keys(columns);
  const cell = (tag, name, text) => element(tag, [text ?? ""], TEXT_COLUMNS.test(name) ? "text" : "");
  const row = (item) =>
    element("tr", names.map((name) => cell("td", name, columns[name](item))), isInTrouble(item) ? "trouble" : "");
  const head = element("tr", names.map((name) => cell("th", name, name)));
  const body = items.length ? element("table", [head, ...items.map(row)]) : element("p", ["None."]);
  return Object.assign(element("section", [element("h2", [title]), body]), { id: title.toLowerCase() });
}

function shardsOf(status) {
  const owners = status.cluster?.owner_shards.map((shard, index) => [`owner-${index}`, shard]) ?? [];
  return new Map([...status.shards.map((shard, index) => [String(index), shard]), ...owners]);
}

function histogramsOf(status) {
  const all = [...shardsOf(status).values()];
  const added = (stage) =>
    status.commit_latency.counts.map((_, bucket) => sum(all.map((shard) => shard.latencies[stage].counts[bucket])));
  const stages = Object.keys(status.shards[0].latencies).map((stage) => [stage, added(stage)]);
  return new Map([...stages, ["commit", status.commit_latency.counts]]);
}

function percentile(counts, share) {
  let left = sum(counts) * share;
  if (left === 0) return "";
  const bucket = counts.findIndex((count) => (left -= count) <= 0);
  const bound = (index) => `${(FIRST_BOUND_MS * 2 ** index).toLocaleString("en", { maximumSignificantDigits: 2 })} ms`;
  return bucket === counts.length - 1 ? `over ${bound(bucket - 1)}` : `≤ ${bound(bucket)}`;
}

// Rates and latencies are since `before` or, without that, since the node's start.
function render(status, before, elapsed) {
  const [shardsBefore, histogramsBefore] = before ? [shardsOf(before), histogramsOf(before)] : [];
  const rate = (counter) => ([name, shard]) =>
    number(Math.max(0, shard[counter] - (shardsBefore?.get(name)?.[counter] ?? 0)) / elapsed);
  const stages = [...histogramsOf(status)].map(([stage, counts]) => [
    stage,
    counts.map((count, bucket) => Math.max(0, count - (histogramsBefore?.get(stage)[bucket] ?? 0))),
  ]);
  const sections = [
    section("Shards", [...shardsOf(status)], {
      Name: ([name]) => name,
      "Loads/s": rate("loads"),
      "Rows/s": rate("rows"),
      "Refused/s": rate("loads_refused"),
      "Syncs/s": rate("log_syncs"),
      Connections: ([, shard]) => number(shard.connections),
      Waiters: ([, shard]) => number(shard.waiters),
      Unpublished: ([, shard]) => mebibytes(shard.backlog_bytes),
    }),
    section("Latencies", stages, {
      Stage: ([stage]) => stage,
      "Per second": ([, counts]) => number(sum(counts) / elapsed),
      Median: ([, counts]) => percentile(counts, 0.5),
      p99: ([, counts]) => percentile(counts, 0.99),
    }),
    section("Tables", status.tables, {
      Name: (table) => table.name,
      Rows: (table) => number(table.rows),
      Files: (table) => number(table.files),
      Version: (table) => number(table.version),
      "Unpublished for": (table) => seconds(table.unpublished_ms),
      State: (table) => (table.stalled ? `stalled: ${table.stalled}` : "ok"),
    }, (table) => table.stalled),
    section("Transactions", status.transactions, {
      Id: (each) => each.id,
      State: (each) => (each.is_prepared ? "prepared" : "open"),
      User: (each) => each.user,
      Label: (each) => each.label,
      Tables: (each) => each.tables.join(", "),
      Rows: (each) => number(each.rows),
      Age: (each) => `${number(each.age_seconds)} s`,
    }),
    section("Replicas", status.replicas, {
      Name: (each) => each.name,
      Source: (each) => each.source,
      State: (each) => each.state,
      Lag: (each) => (each.lag_seconds == null ? "" : `${number(each.lag_seconds)} s`),
      "Row changes": (each) => number(each.row_changes),
      "Last error": (each) => each.last_error,
    }, (each) => ["halted", "connecting"].includes(each.state)),
    section("Duplications", status.duplications, {
      Name: (each) => each.name,
      Table: (each) => each.table,
      Target: (each) => each.to,
      State: (each) => each.state,
      Backlog: (each) => mebibytes(each.backlog_bytes),
      Lag: (each) => seconds(each.lag_ms),
      "Last error": (each) => each.last_error,
    }, (each) => each.state === "retrying"),
    section("Disks", status.disks, {
      Folder: (disk) => disk.name,
      Free: (disk) => mebibytes(disk.free_bytes),
      Size: (disk) => mebibytes(disk.total_bytes),
    }, (disk) => disk.free_bytes < disk.total_bytes / 10),
  ];
  if (status.cluster) {
    sections.push(section("Cluster", status.cluster.nodes, {
      Node: (node) => node.id,
      HTTP: (node) => node.http,
      Role: (node) => (node.id === status.cluster.owner ? "owner" : "member"),
      State: (node) => (node.is_present ? "present" : "away"),
    }, (node) => !node.is_present));
  }
  document.querySelector("main").replaceChildren(...sections);
}

async function refresh(last) {
  const summary = document.getElementById("summary");
  let next;
  try {
    // In full, since a relative address would inherit any password in this page's.
    const reply = await fetch(`${location.origin}/api/status`, { signal: AbortSignal.timeout(5 * REFRESH_MS) });
    if (!reply.ok) throw new Error(`it answers ${reply.status}`);
    next = { status: await reply.json(), at: performance.now() };
    const { version, uptime_seconds: uptime, keys, keys_max: keysMax } = next.status;
    const before = last?.status.uptime_seconds <= uptime ? last.status : undefined;
    render(next.status, before, before ? (next.at - last.at) / 1000 : Math.max(1, uptime));
    summary.textContent = `Version ${version}, up ${number(uptime)} s, ${number(keys)} keys of ${number(keysMax)}`;
    summary.className = "";
  } catch (error) {
    summary.textContent = `No news from the node: ${error.message}`;
    summary.className = "trouble";
  }
  setTimeout(refresh, REFRESH_MS, next);
}

refresh();
