//! When an application writes to both clusters, the copy preserves its writes to the target.

use crate::fixture::Fixture;

#[tokio::test]
async fn newer_writes_and_deletes_on_the_target_win() {
    let db =
        Fixture::new("CREATE TABLE $a.t (p int, c int, v int, m map<int, int>, l list<int>, PRIMARY KEY (p, c))").await;
    db.execute_for_each(5, |p| {
        format!("INSERT INTO $a.t (p, c, v, m, l) VALUES ({p}, 0, 1, {{1: 1, 2: 2}}, [1]) USING TIMESTAMP 100")
    })
    .await;
    db.create_target().await;
    db.execute(
        "INSERT INTO $a.t (p, c) VALUES (5, 0) USING TIMESTAMP 100;
         DELETE FROM $b.t USING TIMESTAMP 101 WHERE p = 5 AND c = 0;
         DELETE FROM $b.t USING TIMESTAMP 101 WHERE p IN (0, 1);
         DELETE FROM $b.t USING TIMESTAMP 101 WHERE p = 2 AND c >= 0;
         UPDATE $b.t USING TIMESTAMP 200 SET v = 2, m[1] = 9, l = [9] WHERE p = 3 AND c = 0;
         DELETE v, m[1], l FROM $b.t USING TIMESTAMP 200 WHERE p = 4 AND c = 0",
    )
    .await;
    db.copy().await;
    let mut rows = db.query_rows::<(String,)>("SELECT JSON p, v, m, l FROM $b.t").await;
    rows.sort();
    let expected =
        [r#"{"p": 3, "v": 2, "m": {"1": 9, "2": 2}, "l": [9]}"#, r#"{"p": 4, "v": null, "m": {"2": 2}, "l": null}"#];
    assert_eq!(rows, expected.map(|row| (row.to_owned(),)));
    db.drop_keyspaces().await;
}

#[tokio::test]
async fn prepends_older_list_items_to_items_appended_on_both_sides() {
    let db = Fixture::new(
        "CREATE TABLE $a.t (p int PRIMARY KEY, l list<int>);
         INSERT INTO $a.t (p, l) VALUES (1, [1, 2]) USING TIMESTAMP 100;
         UPDATE $a.t USING TIMESTAMP 150 SET l = l + [3, 4] WHERE p = 1;
         UPDATE $a.t USING TIMESTAMP 200 SET l = l + [5] WHERE p = 1",
    )
    .await;
    db.create_target().await;
    db.execute("UPDATE $b.t USING TIMESTAMP 201 SET l = l + [5] WHERE p = 1").await;
    db.copy().await;
    let rows = db.query_rows::<(Vec<i32>, Vec<i64>)>("SELECT l, WRITETIME(l) FROM $b.t").await;
    assert_eq!(rows, [(vec![1, 2, 3, 4, 5], vec![100, 100, 150, 150, 201])]);
    db.drop_keyspaces().await;
}

#[tokio::test]
async fn second_run_preserves_list_removals_and_removes_duplicate_items() {
    let db = Fixture::new("CREATE TABLE $a.t (p int PRIMARY KEY, l list<int>)").await;
    db.execute_for_each(3, |p| format!("INSERT INTO $a.t (p, l) VALUES ({p}, [1, 2]) USING TIMESTAMP 100")).await;
    db.copy().await;
    db.execute(
        "UPDATE $b.t SET l = l - [1] WHERE p = 0;
         UPDATE $b.t SET l = l - [2] WHERE p = 1;
         UPDATE $b.t USING TIMESTAMP 100 SET l = l + [1, 2] WHERE p = 2",
    )
    .await;
    db.copy().await;
    assert_eq!(
        db.query_rows::<(Vec<i32>,)>("SELECT l FROM $b.t WHERE p IN (0, 1, 2)").await,
        [(vec![2],), (vec![1],), (vec![1, 2],)]
    );
    db.drop_keyspaces().await;
}
