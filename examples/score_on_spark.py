"""Score a Parquet folder on Spark, and write the columns that `lightning encode` would."""

import argparse
import os
import sys

import mlflow
from pyspark.sql import SparkSession
from pyspark.sql.functions import col, struct

import lightning_rbm
from lightning_rbm.tracking.model_page import signature

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="a model's URI, such as models:/churn@champion")
parser.add_argument("rows", help="the Parquet folder to read")
parser.add_argument("output", help="the Parquet folder to write, which must not exist")
args = parser.parse_args()

os.environ["PYSPARK_PYTHON"] = sys.executable  # The workers need this environment's libraries.
os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
on_this_machine = {
    "spark.master": "local[*]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
}
read_as_encode_does = {
    # Otherwise times arrive in the machine's zone, and the model takes them for UTC.
    "spark.sql.session.timeZone": "UTC",
    # Otherwise a column that the first file lacks is dropped.
    "spark.sql.parquet.mergeSchema": "true",
    # Otherwise the folder branch=007 gives the number 7.
    "spark.sql.sources.partitionColumnTypeInference.enabled": "false",
}
spark = SparkSession.builder.config(map=on_this_machine | read_as_encode_does).getOrCreate()

encoder = lightning_rbm.load(args.model)

# A struct is filled by name. For a plain type, MLflow takes the first column that fits: the id.
outputs = signature(encoder).outputs.as_spark_schema().toNullable()
encode = mlflow.pyfunc.spark_udf(spark, args.model, result_type=outputs, env_manager="local")

# Spark does not keep the rows' order, so an answer needs its id, or else its whole row.
key = f"`{encoder.schema.id_column}`" if encoder.schema.id_column else "*"

# Long integers go as text. Beside a null they would become floats, which hold only 15 digits.
rows = spark.read.parquet(args.rows)
cells = [
    col(f"`{name}`").cast("string").alias(name) if kind == "bigint" else col(f"`{name}`")
    for name, kind in rows.dtypes
]

# One struct carries the columns' names to the model. Separate arguments would lose them.
scored = rows.select(key, encode(struct(*cells)).alias("_answer"))
scored.select("*", "_answer.*").drop("_answer").write.parquet(args.output)
print(f"Wrote {spark.read.parquet(args.output).count():,} rows to {args.output}.")
