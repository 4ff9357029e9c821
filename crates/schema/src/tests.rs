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
            "line 2, column 4: there are two columns named \"A\"",
        ),
        ("CREATE TABLE d.t (a HLL)", "the type HLL is not supported"),
        ("CREATE TABLE d.t (a INT UNSIGNED)", "expected ',' or ')', found UNSIGNED"),
        ("CREATE TABLE d.t (a DECIMAL(39,0))", "1 to 38 digits"),
        ("CREATE TABLE d.t (__op INT)", "reserved"),
        ("CREATE TABLE d.t (a INT AUTO_INCREMENT)", "not supported"),
        ("CREATE TABLE d.t (a INT) AGGREGATE KEY(a)", "only append tables"),
        ("CREATE TABLE d.t (a INT) PRIMARY KEY(a)", "only append tables"),
        ("CREATE TABLE d.t (a INT) DUPLICATE KEY(b)", "there is no column \"b\""),
        ("CREATE TABLE d.t (a INT) ENGINE=HIVE", "expected 'OLAP'"),
        ("CREATE TABLE d.t (a INT) PROPERTIES ('partition_live_number'='3')", "not supported"),
        ("CREATE TABLE d.t (a INT", "the statement ends"),
        ("CREATE TABLE d.t (a INT DEFAULT 'x)", "Unterminated string"),
        (&format!("CREATE TABLE d.t ({})", wide.join(",")), "at most 4096 columns"),
    ];
    for (sql, cause) in cases {
        let message = parse(sql, None).unwrap_err().to_string();
        assert!(message.contains(cause), "{sql:.60}: {message}");
    }
}
