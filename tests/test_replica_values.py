"""Every type of MySQL and MariaDB, by copy and by log, and through DDL."""

import json
import random
import struct

import pytest
from readers import READERS, agreed_rows

ALL_BYTES = bytes(range(256)).hex()


def integers(name, bits):
    signed = [-(2 ** (bits - 1)), 2 ** (bits - 1) - 1, -1]
    return {name: signed, f"{name} UNSIGNED": [0, 2**bits - 1, 2 ** (bits - 1)]}


def decimals(precision, scale):
    most = "9" * (precision - scale) + "." + "9" * scale
    least = f"0.{'0' * (scale - 1)}1" if scale else "1"
    return {f"DECIMAL({precision},{scale})": [most, f"-{most}", least, f"-{least}", 0]}


def times(digits):
    nines, one = ".999999"[: digits + 1].rstrip("."), f".{1:0{digits}}" if digits else ""
    return {
        f"DATETIME({digits})": [
            f"'9999-12-31 23:59:59{nines}'",
            f"'0000-01-01 00:00:00{one}'",
            0,
            f"'1969-12-31 23:59:59{nines}'",
        ],
        f"TIMESTAMP({digits}) NULL": [
            f"'2038-01-19 03:14:07{nines}'",
            f"'1970-01-01 00:00:01{one}'",
            0,
        ],
        f"TIME({digits})": [
            "'838:59:59'",
            "'-838:59:59'",
            f"'-00:00:00{one}'",
            f"'-01:02:03{nines}'",
            f"'25:00:00{one}'",
        ],
    }


def texts(charset, sample):
    quoted = [f"'{text}'" for text in (sample, "", r"a\\b~  ")]
    return {f"{type} CHARACTER SET {charset}": quoted for type in ["CHAR(70)", "VARCHAR(70)"]}


def labels(count):
    return ", ".join(f"'l{number}'" for number in range(count))


BITS = {"TINYINT": 8, "SMALLINT": 16, "MEDIUMINT": 24, "INT": 32, "BIGINT": 64}
DIGITS = [(1, 0), (10, 2), (18, 9), (38, 0), (30, 30), (38, 10), (39, 0), (65, 30)]
SAMPLES = {"utf8mb4": r"é😀\0x", "utf8mb3": "é€", "ucs2": "é€", "utf16": "é😀", "utf16le": "é😀"}
SAMPLES |= {"utf32": "é😀", "gbk": "汉字", "sjis": "表ｱ", "ujis": "漢丂ｱ", "big5": "許功"}
ONE_BYTE_CHARSETS = ["latin1", "latin2", "cp1251", "koi8r", "swe7"]
FAMILIES = [
    *(integers(name, bits) for name, bits in BITS.items()),
    *(decimals(*digits) for digits in DIGITS),
    *(times(digits) for digits in range(7)),
    *(texts(charset, sample) for charset, sample in SAMPLES.items()),
    *({f"TEXT CHARACTER SET {name}": [f"x'{ALL_BYTES}'"]} for name in ONE_BYTE_CHARSETS),
]
COMMON = {
    **{type: values for family in FAMILIES for type, values in family.items()},
    "BOOL": [0, 1, 127],
    "INT(5) ZEROFILL": [7],
    "DECIMAL(8,2) ZEROFILL": ["1.5"],
    "FLOAT": ["3.4028234e38", "-1.17549435e-38", "1e-45", "0.1", "1.2345678"],
    "FLOAT(7,3)": ["1.2345"],
    "DOUBLE": ["1.7976931348623157e308", "-2.2250738585072014e-308", "5e-324", "0.1"],
    "BIT(1)": [0, 1],
    "BIT(13)": [8191, 258],
    "BIT(63)": [2**63 - 1],
    "BIT(64)": [2**64 - 1, 1],
    "YEAR": [0, 1901, 2155],
    "DATE": [
        "'9999-12-31'",
        "'0001-01-01'",
        "'0000-00-00'",
        "'2024-00-15'",
        "'2023-02-31'",
        "'2024-02-29'",
    ],
    "BINARY(4)": ["x'00'", "x'01000000'", "x'20202020'", "''"],
    "VARBINARY(300)": [f"x'{ALL_BYTES}'", "x'0000'", "''"],
    "TINYBLOB": ["REPEAT(x'ff', 255)"],
    "BLOB": ["REPEAT(x'00', 65535)"],
    "MEDIUMTEXT": ["REPEAT('é', 40000)"],
    "LONGBLOB": ["REPEAT('ab', 40000)", "''"],
    r"ENUM('a', 'it''s', 'é\\', '😀', 'x?y')": ["'a'", 2, 3, 4, 5, "'unknown'"],
    "ENUM('ü', 'ß') CHARACTER SET latin1": [1, 2],
    f"ENUM({labels(300)})": [1, 300],
    "SET('a', 'b c', '😀', 'é')": [0, 1, 15, 12],
    f"SET({labels(64)})": ["'l0,l63'", "'l31,l32'"],
    "GEOMETRY": ["ST_GeomFromText('LINESTRING(0 0, 1 2)')", "ST_GeomFromText('POINT(1 2)', 4326)"],
    "JSON": [
        "'null'",
        "'1.0'",
        "'[]'",
        r"""'{"bb": [1, -70000, 18446744073709551615, true], "a": {"é": "\\n\\u0001\\"/😀"}}'""",
        "JSON_ARRAY(REPEAT('x', 70000), 1.5e300, 70000, JSON_OBJECT('k', NULL))",
    ],
}
ONLY_MYSQL = {
    "JSON NULL": [
        "JSON_ARRAY(1.50, -0.001, 12345678901234567890123456789012345678901234567890.123)",
        "JSON_ARRAY(DATE '2024-02-29', TIME '-838:00:01.5', TIMESTAMP '2024-02-29 01:02:03.04')",
        "JSON_ARRAY(x'00ff', CAST(REPEAT('a', 57) AS BINARY), CAST(REPEAT('a', 200) AS BINARY))",
    ],
}
ONLY_MARIADB = {
    "UUID": [
        "'00000000-0000-0000-0000-000000000000'",
        "'123e4567-e89b-12d3-a456-426655440000'",
        "'018f4e2a-1b2c-7def-8abc-0123456789ab'",
    ],
    "INET4": ["'0.0.0.0'", "'10.255.0.0'"],
    "INET6": [
        "'::'",
        "'::1'",
        "'1:0:2:3:4:5:6:7'",
        "'::1.2.3.4'",
        "'::ffff:1.2.3.4'",
        "'1:0:0:2:0:0:3:0'",
    ],
}
ROWS = 7


class EveryType:
    """Rows with each type at its extremes, and with NULLs."""

    def __init__(self, pair):
        self.pair, self.next_id = pair, 0
        self.types = {**COMMON, **(ONLY_MARIADB if pair.primary.is_mariadb else ONLY_MYSQL)}
        self.names = [f"c{place}" for place in range(len(self.types))]
        pair.sql("SET sql_mode = 'ALLOW_INVALID_DATES'")

    def create(self, table, key):
        columns = ", ".join(map(" ".join, zip(self.names, self.types, strict=True)))
        self.pair.sql(f"CREATE TABLE {table} (id INT {key}, {columns}, twice BIGINT AS (id * 2))")
        self.insert(table)

    def insert(self, table):
        rows = []
        for row in range(ROWS):
            self.next_id += 1
            cells = (str(each[row]) if row < len(each) else "NULL" for each in self.types.values())
            rows.append(f"({self.next_id}, {', '.join(cells)})")
        self.pair.sql(f"INSERT INTO {table} (id, {', '.join(self.names)}) VALUES {', '.join(rows)}")


def test_every_type_is_the_same_by_copy_and_by_log(pair):
    rows = EveryType(pair)
    rows.create("keyed", "PRIMARY KEY")
    rows.create("keyless", "")
    pair.add()
    pair.assert_equal()
    for table in ["keyed", "keyless"]:
        rows.insert(table)
        # Without a key, this finds the copied rows only if the log gives the very same values.
        pair.sql(f"UPDATE {table} SET id = id + 1000")
    pair.assert_equal()
    assert sorted(pair.copies()) == ["keyed", "keyless", "marks"]
    assert pair.status()["invalid_dates"] > 0
    assert [len(reader(pair.path("keyed"))) for reader in READERS] == [2 * ROWS] * 3


IN_PLACE = [
    "ALTER TABLE t ADD a INT",
    "ALTER TABLE t ADD COLUMN b VARCHAR(9) NOT NULL DEFAULT 'é;,' FIRST,"
    " ADD (c DECIMAL(5,2) DEFAULT -1.5, d ENUM('x', 'y') NOT NULL)",
    "alter /* a */ table `t` add e float not null default 0.1 after id,"
    " add f tinyint unsigned not null comment 'f', add g timestamp null",
    "ALTER TABLE t ADD h CHAR(3) CHARSET latin1 NOT NULL /*!80023 INVISIBLE */ /*M! DEFAULT 'h' */",
    "ALTER TABLE t RENAME COLUMN a TO aa",
    "ALTER TABLE t CHANGE aa a BIGINT, MODIFY f SMALLINT NOT NULL, MODIFY d ENUM('x', 'y', 'z')",
    "ALTER TABLE t MODIFY id BIGINT, MODIFY c DECIMAL(12,4) FIRST, MODIFY b TEXT",
    "ALTER TABLE t DROP e, DROP COLUMN g",
    "ALTER TABLE t DROP c, ADD c INT",
    "ALTER TABLE t ADD INDEX i (a), ALTER f SET DEFAULT 3, COMMENT = 'c'; DROP INDEX i ON t",
    "OPTIMIZE TABLE t; ALTER TABLE t ENGINE = InnoDB; CREATE TABLE IF NOT EXISTS t (other INT)",
    "SET @mode = @@sql_mode, sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES,ALLOW_INVALID_DATES';"
    r"""ALTER TABLE "t" ADD "i" VARCHAR(5) DEFAULT 'a\n'; SET sql_mode = @mode""",
    "RENAME TABLE t TO u; ALTER TABLE u RENAME t",
    "TRUNCATE t",
]
BY_COPY = [
    "ALTER TABLE t ADD j DATETIME(6) DEFAULT CURRENT_TIMESTAMP(6)",
    "ALTER TABLE t MODIFY id VARCHAR(20), MODIFY a INT NOT NULL, MODIFY d ENUM('z', 'y', 'x')",
    "ALTER TABLE t ADD jj INT, ADD jk INT NOT NULL, ALTER f SET DEFAULT 4",
    "ALTER TABLE t DROP PRIMARY KEY",
    "ALTER TABLE t MODIFY id INT, ADD PRIMARY KEY (id, a)",
    "CREATE TABLE _t_gho LIKE t; ALTER TABLE _t_gho ADD k INT DEFAULT 4, DROP j;"
    "INSERT INTO _t_gho (id, a, c1) SELECT id, a, c1 FROM t;"
    "RENAME TABLE t TO _t_del, _t_gho TO t; DROP TABLE _t_del",
]


def test_every_type_is_the_same_after_each_kind_of_ddl(pair):
    rows = EveryType(pair)
    rows.create("t", "PRIMARY KEY")
    pair.sql("ALTER TABLE t DROP twice")
    pair.add()
    pair.assert_equal()
    for statement in IN_PLACE + BY_COPY:
        before = len(pair.copies())
        pair.sql(statement)
        rows.insert("t")
        pair.sql("UPDATE t SET c0 = 5 WHERE c0 = -1")
        pair.assert_equal()
        assert ("t" in pair.copies()[before:]) == (statement in BY_COPY), statement


SCRIPT = [
    "CREATE TABLE n (id INT PRIMARY KEY, v TEXT CHARSET latin1); INSERT INTO n VALUES (1, 'é')",
    "ALTER TABLE t MODIFY v INT UNSIGNED; INSERT INTO t VALUES (2, 4294967295)",
    "ALTER TABLE n CONVERT TO CHARACTER SET utf8mb4; INSERT INTO n VALUES (2, '😀')",
    "CREATE TABLE s AS SELECT * FROM t; CREATE VIEW w AS SELECT * FROM t",
    "ALTER TABLE t PARTITION BY RANGE (id)"
    " (PARTITION a VALUES LESS THAN (2), PARTITION b VALUES LESS THAN (9))",
    "ALTER TABLE t ADD PARTITION (PARTITION c VALUES LESS THAN (99)); INSERT INTO t VALUES (50, 0)",
    "ALTER TABLE t DROP PARTITION a",
    "CREATE TABLE x LIKE t; ALTER TABLE x REMOVE PARTITIONING",
    "ALTER TABLE t EXCHANGE PARTITION b WITH TABLE x",
    "DROP TABLE s, n; CREATE TABLE s (a TEXT); INSERT INTO s VALUES ('new')",
    "SET NAMES latin1; ALTER TABLE x ADD m VARCHAR(9) DEFAULT 'é'; SET NAMES utf8mb4",
    "SET sql_log_bin = 0; ALTER TABLE x ADD unlogged INT; SET sql_log_bin = 1; UPDATE x SET v = 3",
]


@pytest.mark.parametrize("lags", [False, True])
def test_tables_come_change_and_go(pair, lags):
    pair.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1)")
    pair.add()
    pair.assert_equal()
    if lags:
        pair.command("pause")
    for statement in SCRIPT:
        pair.sql(statement)
        if not lags:
            pair.assert_equal()
    pair.command("resume")
    pair.assert_equal()
    assert agreed_rows(pair.path("s")) == [("new",)]
    pair.sql(f"DROP DATABASE {pair.db}; CREATE DATABASE {pair.db}; USE {pair.db}")
    pair.sql("CREATE TABLE marks (id INT PRIMARY KEY); CREATE TABLE z (id INT)")
    pair.await_tables({"marks", "z"})


def test_a_table_that_is_made_again_during_a_pause_comes_back(pair):
    pair.sql("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    pair.add()
    pair.assert_equal()
    pair.command("pause")
    pair.sql(
        "DROP TABLE t; CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (2, 2)"
    )
    pair.command("resume")
    pair.assert_equal()


def random_json(choose, depth=0):
    def any_double():
        value = struct.unpack("d", choose.randbytes(8))[0]
        return value if abs(value) < 1e308 else 0.0

    makers = [
        any_double,
        lambda: choose.choice([1, choose.random()]) * 10.0 ** choose.randint(-20, 20),
        lambda: choose.randint(-(2**63), 2**64 - 1) >> choose.randrange(64),
        lambda: "pad" * choose.randrange(30),
    ]
    if depth < 2:
        keys = choose.sample(["a", "bb", "c d", "é", 'q"'], 4)
        makers = [lambda: [random_json(choose, depth + 1) for _ in range(4)]]
        makers += [lambda: {key: random_json(choose, depth + 1) for key in keys}]
    return choose.choice(makers)()


def test_json_is_printed_and_edited_as_by_the_primary(pair):
    pair.sql("CREATE TABLE t (id INT PRIMARY KEY, other JSON, j JSON)")
    pair.add()
    pair.catch_up()
    choose = random.Random(1)
    for id in range(100):
        pair.sql("INSERT INTO t VALUES (%s, '[1]', %s)", [id, json.dumps(random_json(choose))])
    pair.assert_equal()
    if pair.primary.is_mariadb:
        return
    pair.sql("SET binlog_row_value_options = PARTIAL_JSON")
    steps = [".a", '."c d"', ".é", r'."q\""', "[0]", "[2]", "[last]", "[last-1]"]
    edits = ["JSON_SET(j, %s, 7, %s, 'x')", "JSON_SET(JSON_REMOVE(j, %s), %s, JSON_ARRAY(1))"]
    # A whole value in the log would cover up a wrong edit before it, so each row has just one.
    for round in range(25):
        paths = ["$" + "".join(choose.choices(steps, k=choose.randint(1, 2))) for _ in range(2)]
        pair.sql(f"UPDATE t SET j = {choose.choice(edits)} WHERE id DIV 4 = {round}", paths)
    pair.assert_equal()
    assert pair.copies().count("t") == 1
