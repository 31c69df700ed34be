DROP TABLE IF EXISTS fact_sales;
CREATE TABLE fact_sales AS
SELECT o.order_id, o.ordered_on, s.name AS shop, p.category, o.quantity, o.total
FROM orders o
JOIN dim_shop s ON s.shop_id = o.shop_id
JOIN dim_product p ON p.sku = o.sku
WHERE o.status = 'shipped' AND o.ordered_on >= $start;
