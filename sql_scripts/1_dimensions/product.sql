DROP TABLE IF EXISTS dim_product;
CREATE TABLE dim_product AS
SELECT sku, name, category FROM products;
