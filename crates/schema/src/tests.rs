use crate::*;

fn create(sql: &str) -> (TableSpec, Vec<String>) {
    match parse(sql, Some("db")).unwrap().remove(0) {
        Statement::CreateTable { spec, notes, .. } => (spec, notes),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_pasted_starrocks_table_is_understood_and_prints_back() {
    let (spec, notes) = create(
        "\u{feff}-- 订单\r\ncreate table if not exists `shop`.`orders` (
          `id` bigint(20) NOT NULL COMMENT \"编号\",
          `at` datetime NULL DEFAULT CURRENT_TIMESTAMP COMMENT \"\",
          `price` decimal64(10, 2) DEFAULT \"0.50\",
          `we``ird` varchar(65533) NOT NULL DEFAULT 'it''s \"x\" \\\\',
          index int(11) default -1, huge largeint, token string DEFAULT (uuid()),
          tags array<array<struct<`a b` int, c: map<string,json>>>>, raw varbinary(8) AUTO_ADDED,
          INDEX by_id (`id`) USING BITMAP COMMENT 'a, b'
        ) ENGINE=OLAP
        DUPLICATE KEY(`id`, `AT`)
        COMMENT \"OLAP\"
        PARTITION BY RANGE(`at`) (PARTITION p1 VALUES [('2024-01-01'), ('2024-02-01')))
        DISTRIBUTED BY HASH(`id`) BUCKETS 8
        ORDER BY (id)
        PROPERTIES (\"replication_num\" = \"3\", \"compression\" = \"LZ4\", 'commit_interval_ms' = '50');",
    );
    let printed = r#"CREATE TABLE `shop`.`orders` (
  `id` BIGINT NOT NULL COMMENT "编号",
  `at` DATETIME DEFAULT CURRENT_TIMESTAMP,
  `price` DECIMAL(10,2) DEFAULT "0.50",
  `we``ird` VARCHAR(65533) NOT NULL DEFAULT "it's \"x\" \\",
  `index` INT DEFAULT "-1",
  `huge` DECIMAL(38,0),
  `token` STRING DEFAULT (uuid()),
  `tags` ARRAY<ARRAY<STRUCT<`a b` INT, `c` MAP<STRING,JSON>>>>,
  `raw` VARBINARY(8) AUTO_ADDED
)
COMMENT "OLAP"
PROPERTIES ("commit_interval_ms" = "50")"#;
    assert_eq!(spec.to_string(), printed);
    assert_eq!(create(printed).0, spec);
    assert_eq!(notes.len(), 1);
}

#[test]
fn a_script_follows_use() {
    let statements =
        parse("CREATE DATABASE a; use a;; SHOW TABLES; drop table if exists t force", None);
    let name = TableName { database: "a".into(), table: "t".into() };
    let expected = [
        Statement::CreateDatabase { name: "a".into(), if_not_exists: false },
        Statement::ShowTables { database: "a".into() },
        Statement::DropTable { name, if_exists: true },
    ];
    assert_eq!(statements.unwrap(), expected);
}

#[test]
fn what_cannot_be_honoured_is_refused_with_its_cause() {
    let wide: Vec<_> = (0..=COLUMN_COUNT_MAX).map(|index| format!("c{index} INT")).collect();
    let cases = [
        ("", "no statement"),
        ("SELECT 1", "use a Delta Lake reader"),
        ("CREATE TABLE t (a INT)", "no database is selected"),
        ("CREATE DATABASE `../x`", "a name is 1 to 200 bytes"),
        (
            "CREATE TABLE d.t (a INT,\n A INT)",
            "line 2, column 7: there are two columns named \"A\"",
        ),
        ("CREATE TABLE d.t (a HLL)", "the type HLL is not supported"),
        ("CREATE TABLE d.t (a INT UNSIGNED)", "expected ',' or ')', found UNSIGNED"),
        ("CREATE TABLE d.t (a DECIMAL(39,0))", "1 to 38 digits"),
        ("CREATE TABLE d.t (__op INT)", "reserved"),
        ("CREATE TABLE d.t (a INT AUTO_INCREMENT)", "not supported"),
        ("CREATE TABLE d.t (a INT) AGGREGATE KEY(a)", "aggregate tables"),
        ("CREATE TABLE d.t (a DOUBLE) PRIMARY KEY(a)", "a key cannot have a, which is DOUBLE"),
        ("CREATE TABLE d.t (a INT) PRIMARY KEY(a, A)", "names a twice"),
        ("CREATE TABLE d.t (a INT PRIMARY KEY) UNIQUE KEY(a)", "only one key"),
        ("CREATE TABLE d.t (a INT PRIMARY KEY, b INT) DISTRIBUTED BY HASH(b)", "not in the key"),
        ("CREATE TABLE d.t (a INT PRIMARY KEY) DISTRIBUTED BY HASH(a) BUCKETS 0", "1 to 1024"),
        ("CREATE TABLE d.t (a DATE) PARTITION BY date_trunc('hour', a)", "cannot partition"),
        ("CREATE TABLE d.t (a DATE) PARTITION BY date_trunc('week', a)", "hour, day, month"),
        ("DELETE FROM d.t", "TRUNCATE TABLE removes all rows"),
        ("RENAME TABLE d.t TO e.t", "stays in its database"),
        ("CREATE TABLE d.t (a INT) DUPLICATE KEY(b)", "there is no column \"b\""),
        ("CREATE TABLE d.t (a INT) ENGINE=HIVE", "expected 'OLAP'"),
        (
            "CREATE TABLE d.t (a INT) PROPERTIES ('partition_live_number'='3')",
            "needs a PARTITION BY",
        ),
        ("CREATE TABLE d.t (a INT", "the statement ends"),
        ("CREATE TABLE d.t (a INT DEFAULT 'x)", "Unterminated string"),
        (&format!("CREATE TABLE d.t ({})", wide.join(",")), "at most 4096 columns"),
    ];
    for (sql, cause) in cases {
        let message = parse(sql, None).unwrap_err().to_string();
        assert!(message.contains(cause), "{sql:.60}: {message}");
    }
}

#[test]
fn keys_partitions_and_buckets_print_back_however_they_were_spelled() {
    let printed = r#"CREATE TABLE `db`.`t` (
  `id` INT NOT NULL,
  `at` DATETIME
)
PRIMARY KEY(`id`)
PARTITION BY date_trunc('day', `at`), `id`
DISTRIBUTED BY HASH(`id`) BUCKETS 4
PROPERTIES ("partition_live_number" = "7")"#;
    let rest = "DISTRIBUTED BY HASH(ID) BUCKETS 4 PROPERTIES ('partition_live_number' = '7')";
    for start in [
        "(id INT, at DATETIME) PRIMARY KEY (id) PARTITION BY (date_trunc('DAY', at), id)",
        "(id INT PRIMARY KEY NOT NULL, at DATETIME) PARTITION BY date_trunc(at, 'day'), id",
        "(PRIMARY KEY (id), id INT, at DATETIME) AUTO PARTITION BY RANGE (date_trunc(at, 'day'), id) ()",
    ] {
        assert_eq!(create(&format!("CREATE TABLE t {start} {rest}")).0.to_string(), printed);
    }
    assert_eq!(create(printed).0.to_string(), printed);
}

fn table(definition: &str) -> Table {
    let database = millrace_core::DatabaseId(Default::default());
    let (spec, _) = create(&format!("CREATE TABLE t {definition}"));
    Table::new(millrace_core::TableId::from_u128(1), database, spec)
}

fn alter(table: &Table, clauses: &str) -> Result<Table, String> {
    match parse(&format!("ALTER TABLE t {clauses}"), Some("db")).unwrap().remove(0) {
        Statement::AlterTable { alterations, .. } => table.altered(&alterations, "2024-01-01"),
        other => panic!("{other:?}"),
    }
}

#[test]
fn an_altered_table_knows_its_columns_at_each_version() {
    let mut table = table("(a INT NOT NULL DEFAULT 1, b VARCHAR(5), c INT)");
    for (clauses, versions) in [
        ("MODIFY b STRING, ADD d DATE FIRST", (1, 0)),
        ("SET ('commit_interval_ms' = '5'), DROP IF EXISTS x", (1, 0)),
        ("RENAME COLUMN a TO x, RENAME COLUMN b TO a, MODIFY x BIGINT AFTER a", (2, 2)),
        ("DROP d, ADD d INT DEFAULT 7", (3, 3)),
    ] {
        table = alter(&table, clauses).unwrap();
        assert_eq!((table.schema_version, table.oldest_compatible_version), versions);
    }
    let as_of = |version| {
        let columns = table.spec.columns.iter().filter_map(|column| column.as_of(version));
        columns.map(|each| format!("{}={each}", each.id.0)).collect::<Vec<_>>().join(", ")
    };
    assert_eq!(as_of(1), r#"1=`b` STRING, 0=`a` INT NOT NULL DEFAULT "1", 2=`c` INT"#);
    assert_eq!(
        as_of(3),
        r#"1=`a` STRING, 0=`x` BIGINT NOT NULL DEFAULT "1", 2=`c` INT, 4=`d` INT DEFAULT "7""#
    );
}

#[test]
fn no_alteration_may_lose_a_value() {
    let table = table(
        "(k INT, day DATE, n BIGINT, s STRING, d DECIMAL(5,2)) PRIMARY KEY(k) PARTITION BY day",
    );
    for clauses in ["MODIFY n DECIMAL(19,0)", "MODIFY d DECIMAL(6,3)", "MODIFY k BIGINT"] {
        alter(&table, clauses).unwrap();
    }
    for (clauses, cause) in [
        ("MODIFY n INT", "not every such value fits"),
        ("MODIFY n DOUBLE", "not every such value fits"),
        ("MODIFY n DECIMAL(19,1)", "not every such value fits"),
        ("MODIFY d DECIMAL(5,3)", "not every such value fits"),
        ("MODIFY s VARCHAR(9)", "not every such value fits"),
        ("MODIFY s STRING NOT NULL", "cannot become NOT NULL"),
        ("MODIFY k INT NULL", "in the primary key"),
        ("MODIFY k DOUBLE", "a key cannot have"),
        ("MODIFY day DATETIME", "names of the partitions"),
        ("DROP k", "in the key"),
        ("DROP day", "in PARTITION BY"),
        ("ADD x INT NOT NULL", "constant DEFAULT"),
        ("ADD S INT", "already"),
        ("RENAME COLUMN n TO S", "two columns named"),
    ] {
        let message = alter(&table, clauses).unwrap_err();
        assert!(message.contains(cause), "{clauses}: {message}");
    }
}
