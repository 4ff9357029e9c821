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

    let Err(starrocks_stream_load::Error::StarRocksFailure {
        message,
        error_log_url: Some(log),
        ..
    }) = csv.send_single_batch("bad", "x,y".into()).await
    else {
        return Err("a bad row must fail the load, with a log".into());
    };
    assert!(message.starts_with("too many filtered rows"));
    assert!(csv.get_error_log(&log, false).await?.ends_with("Row: x,y\n"));

    let json = table()
        .format(DataFormat::JSON)
        .strip_outer_array(true)
        .jsonpaths(r#"["$.k", "$.v.name"]"#);
    let merged =
        json.header("enable_merge_commit", "true").header("merge_commit_interval_ms", "10");
    let body = r#"[{"k": 4, "v": {"name": "merged"}}]"#;
    let reply = StreamLoadManager::new(config(), merged.build())?
        .send_single_batch("json", body.into())
        .await?;
    assert!(reply.label.is_some_and(|label| label.starts_with("merge_commit_")));
    Ok(())
}
