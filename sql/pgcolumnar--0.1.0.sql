\echo Use "CREATE EXTENSION pgcolumnar" to load this file. \quit
