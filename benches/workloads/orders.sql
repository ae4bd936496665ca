-- Loads, indexes, joins and aggregates 600,000 rows.
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, region INTEGER);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER, cents INTEGER, note TEXT);
INSERT INTO customers SELECT value, printf('customer %x', value * 2654435761 % 4294967296), value % 97
  FROM generate_series(1, 50000);
INSERT INTO orders SELECT value, value * 7919 % 50000 + 1, value * 104729 % 100000, hex(value * value)
  FROM generate_series(1, 600000);
CREATE INDEX by_customer ON orders (customer, cents);
SELECT region, count(*), avg(cents) FROM orders JOIN customers ON customers.id = customer
  GROUP BY region ORDER BY 3 DESC LIMIT 3;
SELECT count(DISTINCT substr(note, 1, 12)) FROM orders WHERE note LIKE '%31%';
SELECT max(total) FROM (SELECT sum(cents) OVER (PARTITION BY customer ORDER BY id) AS total FROM orders);
