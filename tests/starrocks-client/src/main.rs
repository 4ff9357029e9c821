//! Usage: `starrocks-client URL`, where `db.t` has the columns `id INT` and `name STRING`.

use std::error::Error;

use starrocks_stream_load::{
    DataFormat, StreamLoadConfig, StreamLoadManager, StreamLoadTableProperties,
};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = std::env::args().nth(1).ok_or("no URL")?;
    let config = || {
        StreamLoadConfig::builder(vec![url.clone()], "db".into(), "root".into())
            .max_retries(0)
            .build()
    };
    let table = || StreamLoadTableProperties::builder().table("t");

    let csv = table()
        .format(DataFormat::CSV)
        .column_separator(",")
        .columns("id, raw, name = upper(raw)")
        .where_clause("id < 3");
    let csv = StreamLoadManager::new(config(), csv.build())?;
    let reply = csv.send_single_batch("csv", "1,a\n2,b\n3,c\n".into()).await?;
    assert_eq!((reply.number_loaded_rows, reply.number_unselected_rows), (Some(2), Some(1)));
    assert_eq!(csv.get_load_status("csv").await?.state.as_deref(), Some("VISIBLE"));
    assert_eq!(csv.cancel_load("csv", "db", "t").await?.status, "FAILED");
    let again = csv.send_single_batch("csv", "0,again".into()).await;
    assert!(format!("{again:?}").contains("Label Already Exists"), "{again:?}");

    let json = table()
        .format(DataFormat::JSON)
        .strip_outer_array(true)
        .jsonpaths(r#"["$.k", "$.v.name"]"#);
    let merged =
        json.header("enable_merge_commit", "true").header("merge_commit_interval_ms", "10");
    let body = r#"[{"k": 4, "v": {"name": "merged"}}]"#;
    let merged = StreamLoadManager::new(config(), merged.build())?;
    let reply = merged.send_single_batch("json", body.into()).await?;
    assert!(reply.label.is_some_and(|label| label.starts_with("merge_commit_")));

    let bad = merged.send_single_batch("bad", r#"[{"k": "x"}]"#.into()).await;
    let Err(starrocks_stream_load::Error::StarRocksFailure { message, .. }) = bad else {
        return Err("a bad row must fail the load".into());
    };
    let log = merged.try_get_error_log_for_merge_commit(&message, false).await;
    assert!(log.as_ref().is_some_and(|log| log.contains(r#"{"k": "x"}"#)), "{message}: {log:?}");

    let plain = table().format(DataFormat::CSV).column_separator(",");
    let plain = StreamLoadManager::new(config(), plain.build())?;
    for label in ["kept", "dropped"] {
        assert!(plain.begin_transaction(label).await? > 0);
        plain.load_transaction_data(label, "db", "t", 0, "5,txn\n".into()).await?;
        assert_eq!(plain.prepare_transaction(label).await?.number_loaded_rows, Some(1));
    }
    plain.commit_transaction("kept").await?;
    plain.rollback_transaction("dropped").await?;
    assert!(plain.commit_transaction("dropped").await.is_err());
    Ok(())
}
